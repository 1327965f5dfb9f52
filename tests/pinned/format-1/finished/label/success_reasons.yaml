# Reasons for success that a model merged from its own explanations, as "label": "description".
# Reword, add or remove any, and then run the job again to classify against the new set.
"mean see more a and this this week could see what what could think would a anyon": "tell matters more cost could you you would a find cost the a before we would if tell week fair way if find what matters fair me could the tell think to fair to anyone what think would more most."
