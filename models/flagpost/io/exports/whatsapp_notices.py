"""Removes what WhatsApp itself writes in place of a message or beside it."""

import re

_OMITTED_WORDS = "omitted|ausgeschlossen|weggelassen|omess[aeio]|omitid[ao]s?|omis|ocult[ao]|weggelaten"
_EDITED_WORDS = "edited|bearbeitet|modificato|editó|editada|modifié|bewerkt"
_ATTACHED_WORDS = "file attached|Datei angehängt|file allegato|archivo adjunto|fichier joint|arquivo anexado"
_WHOLE_NOTICES = (
    "This message was deleted",
    "You deleted this message",
    "Missed voice call",
    "Missed video call",
    "Waiting for this message",
    "Diese Nachricht wurde gelöscht",
    "Du hast diese Nachricht gelöscht",
    "Verpasster Sprachanruf",
    "Verpasster Videoanruf",
    "Questo messaggio è stato eliminato",
    "Hai eliminato questo messaggio",
    "Chiamata vocale persa",
    "Videochiamata persa",
    "Se eliminó este mensaje",
    "Eliminaste este mensaje",
    "Ce message a été supprimé",
    "Vous avez supprimé ce message",
    "Mensagem apagada",
    "null",
)
_NOTICE = re.compile(
    # iOS starts each notice with a left-to-right mark, in every language.
    r"\A\u200e[^\n]{0,400}\Z"
    rf"|\A(?:{'|'.join(_WHOLE_NOTICES)})\.?\Z"
    rf"|\A<(?:[\w-]+ ){{1,4}}(?:{_OMITTED_WORDS})>"
    rf"|\A\u200e?[^\n]{{1,200}}\.\w{{2,5}} \((?:{_ATTACHED_WORDS})\)"
    r"|\A\u200e?[A-Z]{3}-\d{8}-WA\d+\.\w+ \([^()\n]{1,30}\)"
    rf"|\u200e?<[\w ]{{0,30}}(?:{_EDITED_WORDS})[\w .]{{0,15}}>\Z"
    rf"|\u200e(?:<[\w ]{{1,20}}: [^<>\n]{{1,200}}>|[\w ]{{1,20}} (?:{_OMITTED_WORDS}))\Z"
)


def remove_notices(text: str) -> str:
    """Return what the author wrote in the message `text`, which is empty for media without a caption.

    >>> remove_notices("<Media omitted>"), remove_notices("<you idiot> <This message was edited>")
    ('', '<you idiot>')
    """
    return _NOTICE.sub("", text.strip()).strip()
