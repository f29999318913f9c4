"""The checks of `beatqueue doctor`. Each takes a `Patient`, yields `Finding`s and changes nothing."""
