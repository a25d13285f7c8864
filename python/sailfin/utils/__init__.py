"""Named as in vLLM, so that its scripts find these modules."""
