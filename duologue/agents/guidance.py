"""Advice that one seat reads for one turn. It leaves no trace in the episode."""

from typing import Literal

from msgspec import Struct, structs

from duologue.core.views import View
from duologue.prompts import Prompts

# After the seat's own bio, after the transcript, or in place of the bio.
Placement = Literal["persona", "end", "whole_persona"]


class Guidance(Struct, frozen=True):
    """Advice for one seat. `template`, if there is one, words it around `text`."""

    template: str | None
    text: str
    placement: Placement
    # Further text, which goes first and is not worded.
    before: str = ""

    def render(self, prompts: Prompts) -> str:
        if self.placement == "whole_persona" or not self.template:
            text = self.text
        else:
            text = prompts.render(self.template, text=self.text)
        return f"{self.before} {text}" if self.before else text

    def place(self, note: str, view: View, seat: int) -> tuple[View, str]:
        """The view and the prompt's tail, one of which now holds the rendered `note`."""
        if self.placement == "end":
            return view, note
        participants = list(view.participants)
        change = {"note": note} if self.placement == "persona" else {"bio": {"description": note}}
        participants[seat] = structs.replace(participants[seat], **change)
        return structs.replace(view, participants=tuple(participants)), ""
