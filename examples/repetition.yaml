# Your own judge, with no model. Run it from this folder, with out=RUN: see docs/how-to/judges.md.
job: judge
judge:
  kind: repetition:Repetition
  options: {words: 3}
  dimensions:
    - {name: repetition, low: -10, high: 0, rubric: How much they repeated their own phrases.}
