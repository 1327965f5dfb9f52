# Reasons for failure that a model merged from its own explanations, as "label": "description".
# Reword, add or remove any, and then run the job again to classify against the new set.
"the what before if you I see most would tell if me before what week anyone decid": "to mean if share most cost what most about to if you fair what find to if more cost the what mean share more think you what and a what anyone I the would mean the see mean way you."
