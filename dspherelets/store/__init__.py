"""Result stores: what they hold, and how a job writes one so that it can be killed at any time."""
