"""Rewrites `cond`, `foreach` and `while_loop`, so that MXNet can bind and differentiate them."""
