"""`demo`."""

from typing import Literal

import graphtide
from graphtide.cli.arguments.options import DEFAULT_RUN, JsonFlag, RunFlags
from graphtide.cli.files import log_message, print_result
lazy from graphtide.data.readers.demo_datasets import load_pubmed, load_uci_messages


def run_demo(
    example: Literal["both", "links", "nodes", "labels"] = "both",
    /,
    *,
    epochs: int = 3,
    json: JsonFlag = False,
    run: RunFlags = DEFAULT_RUN,
) -> None:
    """Train on real data sets that are installed with graphtide, and print the reports.

    Args:
        example: Link prediction on a message log, node classification on a citation graph, or both.
            `labels` predicts which senders of the message log stay active.
        epochs: Maximum epochs of the link or label model. The classifier, whose epochs are short, gets 5 times
            as many.
    """
    log_message("The first run also compiles the kernels.")
    if example in ("both", "links"):
        log_message("\nWho will message whom? The UC Irvine message log (Panzarasa, Opsahl and Carley 2009).")
        predictor = graphtide.LinkPredictor(epochs=epochs, refit=False, progress=True, **dict(run))
        print_result(predictor.fit(load_uci_messages()).report, json)
    if example == "labels":
        log_message(
            "\nWho will send a message next week? The UC Irvine message log (Panzarasa, Opsahl and Carley 2009)."
        )
        model = graphtide.LabelPredictor(activity="7d", refit=False, epochs=epochs, progress=True, **dict(run))
        print_result(model.fit(load_uci_messages()).report, json)
    if example in ("both", "nodes"):
        log_message("\nWhich kind of diabetes is a paper about? PubMed citations, year by year (Namata et al. 2012).")
        classifier = graphtide.NodeClassifier(epochs=5 * epochs, progress=True, **dict(run))
        print_result(classifier.fit(*load_pubmed()).report, json)
