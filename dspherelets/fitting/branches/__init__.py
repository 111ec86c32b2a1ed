"""What grows below the trunk: each branch is fitted by one task, from its own rows."""
