"""`--report`: one page that shows what each pass did."""
