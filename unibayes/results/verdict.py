"""How the answers of checks present themselves."""

import html


class Verdict:
    """Prints as the short text of `__str__`, in a terminal and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        """The headline in bold, and any table folded away below the text."""
        headline, *rest = map(html.escape, str(self).split("\n"))
        text = "\n".join([f"<b>{headline}</b>", *rest])
        page = f'<pre style="white-space: pre-wrap">{text}</pre>'
        if (table := getattr(self, "table", None)) is not None and len(table):
            page += f"<details><summary>Table</summary>{table.to_html(max_rows=60)}</details>"
        return page
