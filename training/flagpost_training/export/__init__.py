"""From trained networks to a calibrated bundle."""
