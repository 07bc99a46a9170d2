"""What the Ethos-U55 and U65 lack of TOSA, and how their other operators stand in for it."""
