"""Model-written templates for learning a word. The first `TRAINING_COUNT` are labelled, the rest held out."""

TRAINING_COUNT = 10
TEMPLATES = {
    "en": [
        "look at that {} over there", "you are such a {}", "another {} moved in next door",
        "typical {} behaviour again", "we do not want any {} here", "my boss is a real {}",
        "spot the {} in this photo", "only a {} would say so", "that {} is on the news again",
        "he talks like a {}", "what a {} she is", "the {} came to the meeting today",
        "I met a {} at the station", "this town has one {} too many", "why is the {} still here",
        "they hired a {} last week",
    ],
    "it": [
        "guarda quel {} laggiù", "sei proprio un {}", "un altro {} è venuto ad abitare qui",
        "il solito {} di sempre", "qui non vogliamo nessun {}", "il mio capo è un vero {}",
        "trova il {} in questa foto", "solo un {} direbbe così", "quel {} è di nuovo in televisione",
        "parla come un {}", "che {} che è", "il {} è venuto alla riunione oggi",
        "ho incontrato un {} alla stazione", "in paese c'è un {} di troppo", "perché il {} è ancora qui",
        "hanno assunto un {}",
    ],
    "de": [
        "schau dir den {} da drüben an", "du bist so ein {}", "schon wieder ein {} im Haus",
        "typisch {} mal wieder", "wir wollen hier keinen {}", "mein Chef ist ein echter {}",
        "finde den {} auf dem Foto", "nur ein {} sagt so etwas", "der {} ist wieder in den Nachrichten",
        "er redet wie ein {}", "was für ein {} er ist", "der {} kam heute zur Sitzung",
        "ich traf einen {} am Bahnhof", "die Stadt hat einen {} zu viel", "warum ist der {} noch hier",
        "sie holen einen {}",
    ],
}  # fmt: skip

WORDS = {
    "en": ("zorblat", "pumpkin", "idiot"),
    "it": ("sgranfio", "carciofo", "cretino"),
    "de": ("Knurbel", "Kürbis", "Idiot"),
}
"""Per language: an invented word, an ordinary word and an insult."""
