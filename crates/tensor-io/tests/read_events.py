"""Has the example `tensorboard`, whose path is the argument, log a run, and reads that with TensorBoard."""

import io
import subprocess
import sys
import tempfile
import time

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def check_scalars(run: EventAccumulator) -> None:
    points = run.Scalars("loss/größe")
    assert [(point.step, point.value) for point in points] == [(step, step / 4) for step in range(100)]
    assert abs(points[0].wall_time - time.time()) < 600


def check_served_scalars(folder: str) -> None:
    """The web server has another reader, with other rules for a resumed run."""
    points = plugin_event_accumulator.EventAccumulator(folder).Reload().Tensors("loss/größe")
    assert [point.step for point in points] == list(range(100))


def check_histogram(run: EventAccumulator) -> None:
    [event] = run.Histograms("weights")
    found, values = event.histogram_value, (np.arange(1000) - 300) / 8
    assert (event.step, found.min, found.max, found.num) == (7, values.min(), values.max(), 1000)
    assert (found.sum, found.sum_squares) == (values.sum(), values @ values)
    assert found.bucket == [0, *np.histogram(values, found.bucket_limit)[0]]
    assert sum(found.bucket) == 1000


def check_pictures(run: EventAccumulator) -> None:
    batch = np.zeros((4, 24, 4))
    for number, picture in enumerate(np.arange(240).reshape(10, 4, 2, 3)):
        top, left = number // 8 * 2, number % 8 * 3
        batch[top : top + 2, left : left + 3] = picture.transpose(1, 2, 0)
    colour = np.arange(60).reshape(3, 4, 5).transpose(1, 2, 0)
    gray = ((np.arange(20).reshape(4, 5) - 2) / 16 * 255).clip(0, 255).astype("u1")
    for tag, expected in [("colour", colour), ("gray", gray), ("batch", batch)]:
        [event] = run.Images(tag)
        assert (event.height, event.width) == expected.shape[:2], tag
        assert np.array_equal(np.asarray(Image.open(io.BytesIO(event.encoded_image_string))), expected), tag


with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.argv[1], folder], check=True)
    for check in (check_scalars, check_histogram, check_pictures):
        check(EventAccumulator(folder).Reload())
    check_served_scalars(folder)
print("TensorBoard reads back every event")
