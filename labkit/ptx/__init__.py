"""PTX text as data. ptxas has accepted the text before it gets here."""
