- id: reconcile-review
  name: Review for lost and repeated work
  entry: reconcile review
  args: [--diff, HEAD]
  language: python
  types: [python]
  pass_filenames: false  # A change in one file can make a line in another faulty.
