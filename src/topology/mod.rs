//! Which ranks there are, where they sit and which links join them.
