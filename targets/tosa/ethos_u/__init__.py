"""Arm's Ethos-U NPUs, through TOSA and the Vela compiler."""
