"""From batches to updates. Nothing here knows who steps the machine."""
