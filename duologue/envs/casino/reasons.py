"""Model-written reasons for wanting each good much, somewhat or little, for drawn tasks."""

# Two of each, from the highest priority to the lowest.
REASONS: dict[str, tuple[tuple[str, str], ...]] = {
    "Food": (
        ("I have three hungry teenagers with me.", "A raccoon got into my cooler last night."),
        ("Long hikes make me hungry.", "I would like to cook for a friend who may visit."),
        ("I plan to catch fish for most meals.", "I packed plenty of snacks."),
    ),
    "Water": (
        ("The tap at my site is broken.", "My medicine makes me very thirsty."),
        ("My dog drinks a lot in this heat.", "I need some for coffee and the dishes."),
        ("I have a filter, and camp by a stream.", "I brought two large jugs from home."),
    ),
    "Firewood": (
        ("My sleeping bag is too thin for the frost.", "My stove broke, so I cook on the fire."),
        ("I like to sit by a fire in the evening.", "The smoke keeps the mosquitoes away."),
        ("There is dry wood all around my tent.", "I go to bed as soon as it gets dark."),
    ),
    "Blankets": (
        ("My baby gets cold at night.", "The rain soaked all my bedding."),
        ("The ground at my site is hard.", "I want to lie out and watch the stars."),
        ("My sleeping bag is made for winter.", "I sleep in a heated van."),
    ),
    "Batteries": (
        ("My hearing aid is about to run out.", "I will be exploring caves by lamplight."),
        ("I like to read after dark.", "My radio gives me the weather forecast."),
        ("I have a solar charger.", "I came here to get away from gadgets."),
    ),
    "Bandages": (
        ("My new boots gave me bad blisters.", "I am leading ten children up a rocky trail."),
        ("I often nick myself while carving.", "My first-aid kit is half empty."),
        ("My first-aid kit is full.", "I will hardly leave my hammock."),
    ),
}
