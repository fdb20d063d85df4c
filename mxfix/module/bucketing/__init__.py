"""A BucketingModule's pool of buckets, and which of them runs a batch."""
