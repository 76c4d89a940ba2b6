"""The options that choose a factor model's likelihood."""

import click

ordered_option = click.option(
    "--ordered/--no-ordered",
    default=None,
    help="Treat the items of factor models as ordered categories, or as normal. [default: ordered "
    "if they are ratings with four categories or fewer, or skewed enough to create factors]",
)
link_option = click.option(
    "--link",
    default="probit",
    show_default=True,
    type=click.Choice(["probit", "logit"]),
    help="Link of ordered items. logit implies --ordered.",
)
