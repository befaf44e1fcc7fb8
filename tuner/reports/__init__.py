"""What a study found: the report, and its forms for terminals, programs and browsers."""
