"""What a job is, and how jobs are claimed, trained, recorded and shown. Only stages choose them."""
