"""Module and BucketingModule: their inputs, re-binding, buckets, scores and optimizer state."""
