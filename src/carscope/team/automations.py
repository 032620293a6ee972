"""Prefect's automations for dead workers, missing workers and failed runs."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.schemas.automations import AutomationCore

from carscope.team.schedules import as_time

GRACE = 120  # seconds, which cover several of a flow's heartbeats
ENDS = ("Completed", "Failed", "Crashed", "Cancelled")
# "text" is the field that chat services show.
PAYLOAD = """{% set reason = event.resource.get("prefect.state-message", "") %}{
"text": {{ ("carscope/" ~ deployment.name ~ ": " ~ reason) | tojson }},
"deployment": {{ deployment.name | tojson }},
"state": {{ event.resource["prefect.state-name"] | tojson }},
"reason": {{ reason | tojson }},
"flow_run_id": {{ flow_run.id | string | tojson }}
}"""


def watch_heartbeats(client: SyncPrefectClient, name: str, deployment: UUID, wait: float) -> None:
    """Crash a run if no worker is left to notice that it has lost its own."""
    for earlier in client.read_automations_by_name("carscope: dead workers"):  # version 1's
        client.delete_automation(earlier.id)
    seconds, ends = wait + GRACE, ("heartbeat", "AwaitingRetry", *ENDS)
    trigger = _silence(("Pending", "heartbeat"), ends, seconds, f"deployment.{deployment}")
    message = f"Its worker has been silent for {as_time(seconds)}, and no other took it over."
    _save(client, f"carscope: {name} loses every worker", trigger, _change_to("CRASHED", message))


def watch_start(
    client: SyncPrefectClient, name: str, deployment: UUID, pool: str, wait: float
) -> None:
    """Fail a run that no worker starts in time. A started run watches its own steps."""
    trigger = _silence(
        ("Late", "AwaitingRetry"), ("Pending", *ENDS), wait, f"deployment.{deployment}"
    )
    action = _change_to("FAILED", no_worker(pool, wait))
    _save(client, f"carscope: {name} finds no worker", trigger, action)


def notify(client: SyncPrefectClient, name: str, deployment: UUID, url: str | None) -> None:
    """Post failed runs to ``url``, or stop if it is None. It is kept as a secret block."""
    title = f"carscope: {name} failed"
    if url is None:
        for earlier in client.read_automations_by_name(title):
            client.delete_automation(earlier.id)
        return
    webhook = Webhook.model_validate({"url": url, "headers": {"Content-Type": "application/json"}})
    block = webhook.save(f"carscope-{deployment}", overwrite=True)
    trigger = _on(("Failed", "Crashed"), f"deployment.{deployment}")
    action = {"type": "call-webhook", "block_document_id": block, "payload": PAYLOAD}
    _save(client, title, trigger, action)


def no_worker(pool: str, wait: float) -> str:
    return (
        f"No worker served the {pool} pool for {as_time(wait)}. Start one with 'carscope worker "
        f"--pool {pool}'. Finished steps are kept."
    )


def _on(events: tuple[str, ...], related: str) -> dict[str, Any]:
    return {
        "type": "event",
        "expect": [f"prefect.flow-run.{event}" for event in events],
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": {"prefect.resource.id": f"prefect.{related}"},
        "for_each": ["prefect.resource.id"],
    }


def _silence(
    after: tuple[str, ...], expected: tuple[str, ...], seconds: float, related: str
) -> dict[str, Any]:
    start = _on(after, related)["expect"]
    timing = {"after": start, "posture": "Proactive", "within": timedelta(seconds=seconds)}
    return _on(expected, related) | timing


def _change_to(state: str, message: str) -> dict[str, str]:
    return {"type": "change-flow-run-state", "state": state, "message": message}


def _save(
    client: SyncPrefectClient, name: str, trigger: dict[str, Any], action: dict[str, Any]
) -> None:
    wanted = AutomationCore.model_validate({"name": name, "trigger": trigger, "actions": [action]})
    if not (earlier := client.read_automations_by_name(name)):
        client.create_automation(wanted)
    # Updating one forgets the runs that it is watching.
    elif _meaning(earlier[0]) != _meaning(wanted):
        client.update_automation(earlier[0].id, wanted)


def _meaning(automation: AutomationCore) -> Any:
    return automation.model_dump(include={"trigger", "actions"})
