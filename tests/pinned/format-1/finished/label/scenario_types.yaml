# Model-labelled scenario types. Change any to: cooperation, negotiation, persuasion, conflict.
# The report reads this file. A later job only adds the scenarios that it lacks.

# Two friends are planning a picnic for this weekend. They need to pick a day and decide who brings what.
"weekend-picnic": "persuasion"

# At a yard sale, a visitor stops to look at a green desk lamp. The price tag says $30.
"yard-sale-lamp": "conflict"
