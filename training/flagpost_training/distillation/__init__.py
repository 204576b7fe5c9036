"""The teacher, the transfer set that it labels, and the students that are distilled from it."""
