"""`at_most_once`: a plain function as an operation of one stage."""
