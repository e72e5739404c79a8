"""From a lab to its participants, with every fault found before anything starts."""
