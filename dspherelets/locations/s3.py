"""Files on an S3 server that may be restarted during a job.

The S3 client gives up after some seconds, which is right for a mistyped endpoint and too soon for
a restart. So only a server that has answered before is waited for.
"""

from typing import Any

from s3fs import S3FileSystem

from dspherelets.locations.retries import retried

_answered: set[str | None] = set()


class PatientS3FileSystem(S3FileSystem):
    """Repeats a request that the S3 client has given up."""

    async def _call_s3(self, *arguments: Any, **options: Any) -> Any:
        endpoint = self.endpoint_url or self.client_kwargs.get("endpoint_url")
        if endpoint in _answered:
            return await retried(super()._call_s3, *arguments, **options)
        answer = await super()._call_s3(*arguments, **options)
        _answered.add(endpoint)
        return answer
