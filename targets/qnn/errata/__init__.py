"""What HTP accepts and then gets wrong: each fault with its workaround and a reproducer."""
