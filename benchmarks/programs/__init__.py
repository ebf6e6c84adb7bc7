"""Programs of many kinds, whose traces tune the growth budget and then judge it."""
