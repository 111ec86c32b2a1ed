"""Starting and stopping the workers that a cluster file describes."""
