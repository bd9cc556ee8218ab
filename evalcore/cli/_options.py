"""Options that several commands share."""

import click

tracking_uri_option = click.option(
    "--tracking-uri",
    metavar="URI",
    help="The MLflow store.  [default: MLFLOW_TRACKING_URI, or else sqlite:///mlflow.db]",
)
experiment_option = click.option("--experiment", metavar="NAME", help="The MLflow experiment.")
