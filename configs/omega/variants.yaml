# Seven ways to build the corpus, on the same tasks and student. The list is ours, not the paper's.
# It has not been run with the paper's models.
extends: omega/pipeline
stages:
  corpus: null
  data: null
  train: null
  dsi: {corpus: {variant: dsi}}
  dsi-data: {export: {source: "${stages.dsi.out}"}}
  dsi-train: {train: {data: "${stages.dsi-data.out}"}}
  native: {corpus: {variant: native}}
  native-data: {export: {source: "${stages.native.out}"}}
  native-train: {train: {data: "${stages.native-data.out}"}}
  simple: {corpus: {variant: simple}}
  simple-data: {export: {source: "${stages.simple.out}"}}
  simple-train: {train: {data: "${stages.simple-data.out}"}}
  negotiation: {corpus: {variant: negotiation}}
  negotiation-data: {export: {source: "${stages.negotiation.out}"}}
  negotiation-train: {train: {data: "${stages.negotiation-data.out}"}}
  no_negotiation: {corpus: {variant: no_negotiation}}
  no_negotiation-data: {export: {source: "${stages.no_negotiation.out}"}}
  no_negotiation-train: {train: {data: "${stages.no_negotiation-data.out}"}}
  no_simple: {corpus: {variant: no_simple}}
  no_simple-data: {export: {source: "${stages.no_simple.out}"}}
  no_simple-train: {train: {data: "${stages.no_simple-data.out}"}}
  no_filter: {corpus: {variant: no_filter}}
  no_filter-data: {export: {source: "${stages.no_filter.out}"}}
  no_filter-train: {train: {data: "${stages.no_filter-data.out}"}}
  evaluate: null
  results:
    tasks: {source: sotopia, split: all, per_scenario: null}
    repeats: 3
    judge: {model: gpt-4o}
    policies:
      gpt-3.5: null
      dsi: {model: student, adapter: "${stages.dsi-train.out}"}
      native: {model: student, adapter: "${stages.native-train.out}"}
      simple: {model: student, adapter: "${stages.simple-train.out}"}
      negotiation: {model: student, adapter: "${stages.negotiation-train.out}"}
      no_negotiation: {model: student, adapter: "${stages.no_negotiation-train.out}"}
      no_simple: {model: student, adapter: "${stages.no_simple-train.out}"}
      no_filter: {model: student, adapter: "${stages.no_filter-train.out}"}
