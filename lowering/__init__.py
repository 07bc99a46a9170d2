"""The rule engine and every target-independent rewrite."""
