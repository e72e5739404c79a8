"""From a config and a playbook's name to a checked plan."""
