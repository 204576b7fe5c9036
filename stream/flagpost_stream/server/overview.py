"""A summary of the learner, the bundles and drift, for the API and the console."""

from pydantic import BaseModel, Field

from flagpost_stream.learning.learner import LearnerProgress
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.store import activity_log, drifts, registry, retrain_requests
from flagpost_stream.store.database import Db
from flagpost_stream.store.drifts import DriftEvent
from flagpost_stream.store.registry import BundleRecord
from flagpost_stream.store.retrain_requests import RetrainCause

_MAX_LIST_LENGTH = 12


class ModelChange(BaseModel):
    at: float = Field(description="In Unix seconds.")
    actor: str
    action: str
    detail: str


class Overview(BaseModel):
    model: str = Field(description="The live bundle's version.")
    learner: str | None = Field(description="The live correction's version.")
    labels: int = Field(description="The number of labels that the learner has trained on.")
    progress: list[LearnerProgress]
    can_retrain: bool
    retrains_asked: list[RetrainCause]
    bundles: list[BundleRecord]
    drifts: list[DriftEvent]
    history: list[ModelChange]


async def get_overview(service: ReviewService) -> Overview:
    """Return the current `Overview` of `service`."""

    def read_overview(db: Db) -> Overview:
        classifier = service.serving_state.classifier
        return Overview(
            model=classifier.version,
            learner=classifier.correction.version if classifier.correction else None,
            labels=service.trainer.learned_count,
            progress=service.trainer.get_progress(),
            can_retrain=service.deployer.can_retrain,
            retrains_asked=retrain_requests.list_pending_causes(db),
            bundles=registry.list_bundles(db, _MAX_LIST_LENGTH),
            drifts=drifts.list_drifts(db, _MAX_LIST_LENGTH),
            history=[
                ModelChange.model_validate(activity, from_attributes=True)
                for activity in activity_log.list_model_activity(db, _MAX_LIST_LENGTH)
            ],
        )

    return await service.store.read(read_overview)
