"""Brings a deployment's weights and engine to where its launcher needs them. Every step can be repeated."""

import os
from pathlib import Path

from dayzero.errors import DayzeroError
from dayzero.progress import Say
from dayzero.provenance import prepare as provenance
from dayzero.provenance.lock import models_of
from dayzero.provenance.prepare import Prepared
from dayzero.provenance.remote import WeightsHost
from dayzero.provenance.traffic_files import read_through, with_local_file
from dayzero.provenance.weights import small_files
from dayzero.remote import calls
from dayzero.serving.case_lengths import chat_inputs, require_lengths_fit
from dayzero.serving.launchers.base import Launch
from dayzero.serving.launchers.choice import launcher_for, launchers_of
from dayzero.serving.launchers.container_spec import needs_weights, weight_mounts
from dayzero.serving.traffic_checks import preview_round
from dayzero.study.deployments import Deployment
from dayzero.study.schema import Study


def prepare_weights(study: Study, deployment: Deployment, say: Say) -> None:
    """Fetch the cases' files and the weights. Raise as soon as a case is known to give no round."""
    for case in deployment.cases_with_files:
        read_through(with_local_file(study, case, say))
    if weights_elsewhere(deployment):
        prepared = prepare(study, deployment, say)
    else:
        if deployment.model and deployment.model.repo and deployment.launches and chat_inputs(deployment):
            require_lengths_fit(deployment, small_files(models_of(deployment)["model"], study, say))
        prepared = Prepared()
        provenance.add_weights(prepared, study, deployment, say)
    require_lengths_fit(deployment, prepared.tokenizer and prepared.tokenizer.parent)
    for case in deployment.cases_with_files:
        if dropped := preview_round(study, deployment, case, prepared.tokenizer).dropped:
            say(f"{case.name}: {dropped:,} requests do not fit the context, and are dropped")


def with_images(prepared: Prepared, deployment: Deployment, say: Say) -> Prepared:
    """Have each launcher fetch and verify the locked images."""
    for launcher in launchers_of(deployment):
        launcher.fetch_images(prepared, deployment, say)
    return prepared


def prepare(study: Study, deployment: Deployment, say: Say) -> Prepared:
    """Prepare and verify the weights and the engine. Each server start does this before its start budget."""
    roots = weights_elsewhere(deployment)
    if not roots:
        return with_images(provenance.prepare(study, deployment, say), deployment, say)
    engine = provenance.prepare_engine(study, deployment, say, recheck=False)
    log = Path(".dayzero", "logs", study.study, deployment.name, "helper.log").absolute()
    log.parent.mkdir(parents=True, exist_ok=True)
    for name, root in roots.items():
        log.unlink(missing_ok=True)
        launch = Launch(study.study, deployment, name, os.urandom(3).hex(), engine, log, helper_root=root)
        helper = launcher_for(deployment, deployment.launches[name])(launch)
        try:
            helper.open(say)
            # Every host is checked against the same lock and gives the same paths, so the last result serves.
            prepared = provenance.prepare(study, deployment, say, WeightsHost(helper.shell, root))
            mounts, timeout = weight_mounts(prepared)[1], deployment.timeouts.probe
            try:
                linked = calls.call(helper.shell, "links.with_targets", timeout, mounts=mounts)
            except calls.NoAnswer as error:
                raise DayzeroError(f"cannot read the links among the weights: {error}") from None
        finally:
            helper.stop()
        prepared.remote_mounts = linked
    return prepared


def weights_elsewhere(deployment: Deployment) -> dict[str, str]:
    """One process for each other host that holds the weights, with their folder there."""
    if not deployment.all_models:
        return {}
    users = [name for name, process in deployment.launches.items() if needs_weights(deployment, process)]
    volumes: dict[tuple[str, str] | None, str] = {}
    for name in users or list(deployment.launches)[:1]:
        process = deployment.launches[name]
        volumes.setdefault(launcher_for(deployment, process).weights_volume(deployment, process), name)
    if None in volumes and len(volumes) > 1:
        raise DayzeroError(
            f"deployments.{deployment.name}: {volumes[None]} would read the weights on this host and others "
            "elsewhere; give it a host too (a context may name this machine)"
        )
    return {name: volume[1] for volume, name in volumes.items() if volume}
