"""Dataflow, against a mock endpoint and a mock bucket. The jobs that arrive are then run."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile
from collections import Counter
from importlib import metadata
from pathlib import Path

import clouds
import pytest
import replay
from support import leftovers, lines, record_digests, sentences, stored_ids, vocabulary, write_files

from lengthwise.dataset import load, storage
from lengthwise.dataset.format import layout
from lengthwise.launch import cli, flags, template
from lengthwise.pipeline import InputError, build
from lengthwise.transforms.options.spec import Spec

ROOT = Path(__file__).parents[2]
FILES = {"a.txt": lines(sentences(300, seed=1))}
OUTSIDE = dict(os.environ)
BEAM = metadata.version("apache-beam")
JOBS = "/v1b3/projects/my-project/locations/europe-west4/jobs"


class Service:
    """Takes jobs, and reports `state` for any of them."""

    def __init__(self):
        self.jobs, self.state, self.state_once_cancelled = [], "RUNNING", "CANCELLED"
        self.refusal, self.on_poll = None, []

    def answer(self, method, path, body):
        if not path.startswith(JOBS):
            return 404, {}
        if method == "POST":
            if self.refusal:
                return 403, {"error": {"code": 403, "message": self.refusal}}
            self.jobs.append(json.loads(body))
        elif method == "PUT":
            self.state = self.state_once_cancelled
        elif path.endswith("/messages"):
            return 200, {}
        elif self.on_poll:
            self.on_poll.pop()()
        return 200, {"id": "job-1", "currentState": f"JOB_STATE_{self.state}"}


@pytest.fixture
def service(bucket):
    service = Service()
    clouds.upload(f"{bucket}/in", FILES)
    with clouds.serving(clouds.json_handler(service.answer)) as port:
        service.build = ["build", f"{bucket}/in", "-o", f"{bucket}/out", "--runner=dataflow"]
        service.options = [
            "--project=my-project",
            "--region=europe-west4",
            f"--temp_location={bucket}/tmp",
            f"--dataflow_endpoint=http://localhost:{port}",
            "--no_auth",
            "--experiments=disable_logging_submission_environment",
        ]
        yield service


def pipeline_url(job):
    return job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"]


def execute(job):
    replay.replay(pipeline_url(job))


def execute_with(python, job, **options):
    command = [python, "-P", replay.__file__, pipeline_url(job)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def environment_with(folder, *requirements, cwd=None):
    """A new one's Python. The package index is not behind the mock's proxy."""
    uv, env = shutil.which("uv"), OUTSIDE
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], env=env, check=True)
    install = [uv, "pip", "install", "-q", "--no-config", "--python", folder, *requirements]
    subprocess.run(install, env=env, cwd=cwd, check=True)
    return folder / "bin" / "python"


def staged_wheels(job):
    packages = job["environment"]["workerPools"][0].get("packages", [])
    urls = [p["location"].replace("storage.googleapis.com/", "gs://") for p in packages]
    return [url for url in urls if url.endswith(".whl")]


def test_an_installed_copy_stages_itself_and_the_job_publishes_after_the_launcher_has_gone(
    service, bucket, installed_python, built, tmp_path
):
    command = [installed_python, "-m", "lengthwise.launch"]
    write_files(tmp_path, {"f.py": "def up(record):\n    return {'text': record['text'].upper()}"})
    options = ["--map=f.py:up", "--no-wait", "--workers=7", "--json", "--", *service.options]
    done = subprocess.run(
        [*command, *service.build, *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"submitted": True, "version": 1}
    assert layout.latest_number(f"{bucket}/out") is None
    (job,) = service.jobs
    assert job["environment"]["workerPools"][0]["autoscalingSettings"]["maxNumWorkers"] == 7

    (url,) = staged_wheels(job)
    storage.write(wheel := str(tmp_path / url.rpartition("/")[2]), storage.read(url))
    (installed,) = installed_python.parents[1].glob("lib/*/site-packages/lengthwise")
    files = [p for p in installed.rglob("*") if p.is_file() and p.suffix != ".pyc"]
    with zipfile.ZipFile(wheel) as archive:
        code = {n: archive.read(n) for n in archive.namelist() if n.startswith("lengthwise/")}
    assert code == {str(p.relative_to(installed.parent)): p.read_bytes() for p in files}
    # Beam's own image has Beam, and installs what was staged.
    worker = environment_with(tmp_path / "worker", f"apache-beam[gcp]=={BEAM}", wheel)
    (site,) = worker.parents[1].glob("lib/*/site-packages")
    for name in ("tensorflow", "tensorflow-transform", "gcsfs", "tensorflow-text"):
        (found,) = metadata.distributions(name=name, path=[str(site)])
        assert found.version == metadata.version(name)

    (tmp_path / "f.py").unlink()  # The workers are other machines.
    done = execute_with(worker, job, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    copy = clouds.download(f"{bucket}/out", tmp_path / "copy")
    assert record_digests(copy) == record_digests(built({"a.txt": FILES["a.txt"].upper()}))
    assert leftovers(copy) == []


@pytest.mark.slow
def test_python_submits_to_workers_that_have_what_the_dockerfile_installs(
    service, gcs, bucket, installed_python, built, tmp_path
):
    from apache_beam.options.pipeline_options import PipelineOptions

    dockerfile = (ROOT / "launch" / "Dockerfile").read_text().partition("AS template")[0]
    (context := tmp_path / "context").mkdir()
    for *names, target in map(str.split, re.findall(r"^COPY (?!--)(.*)", dockerfile, re.M)):
        subprocess.run(["cp", "-r", *names, context / target], cwd=ROOT, check=True)
    (arguments,) = re.findall(r"^RUN pip install --no-cache-dir (.*) &&", dockerfile, re.M)
    worker = environment_with(tmp_path / "image", *shlex.split(arguments), cwd=context)
    shutil.rmtree(context)

    def work():
        (guarded,) = worker.parents[1].glob("lib/*/site-packages/lengthwise/pipeline/dag.py")
        code = guarded.read_text()
        guarded.write_text(code + "# Another version.\n")
        outcomes.append(execute_with(worker, service.jobs[0]))
        guarded.write_text(code)
        outcomes.append(execute_with(worker, service.jobs[0]))
        service.state = "DONE"

    outcomes, image = [], "--sdk_container_image=my-image"
    service.on_poll.append(work)
    options = PipelineOptions(["--runner=DataflowRunner", image, *service.options])
    spec = Spec(inputs=f"{bucket}/in", output=f"{bucket}/out")
    assert build(spec, options=options, scratch=f"{bucket}/spare") == 1
    assert "A worker has another version of Lengthwise" in outcomes[0].stderr
    assert outcomes[1].returncode == 0, outcomes[1].stderr
    assert gcs.objects(f"{bucket}/spare") == {}
    copy = clouds.download(f"{bucket}/out", tmp_path / "copy")
    assert record_digests(copy) == record_digests(built(FILES))


@pytest.mark.slow
def test_python_checks_and_stages_as_the_command_does(service, bucket, tmp_path):
    from apache_beam.options.pipeline_options import PipelineOptions

    options = PipelineOptions(["--runner=DataflowRunner", *service.options])
    with pytest.raises(InputError, match="workers cannot read"):
        build(Spec(inputs=tmp_path, output=f"{bucket}/out"), options=options)
    service.state = "FAILED"
    with pytest.raises(OSError, match="The job failed"):
        build(Spec(inputs=f"{bucket}/in", output=f"{bucket}/out"), options=options)
    (wheel,) = staged_wheels(service.jobs[0])
    assert wheel.rpartition("/")[2].startswith("lengthwise-")


@pytest.mark.parametrize(
    ("option", "told"),
    [
        ("--project=", "needs Beam's --project,"),
        ("--project=123456", "not its name or number"),
        ("--region=", "needs Beam's --region,"),
        ("--region=europe-west4-a", "not a zone"),
        ("--temp_location=", "needs Beam's --temp_location,"),
        ("--temp_location=tmp", "gs://BUCKET/FOLDER"),
        ("--job_name=My Job", "small letters"),
        ("--runner=FlinkRunner", "disagree"),
    ],
)
def test_a_bad_option_is_told_before_any_work(service, bucket, option, told, capfd):
    assert cli.run([*service.build, "--", *service.options, option]) == 2
    assert told in capfd.readouterr().err
    assert list(storage.sizes(bucket)) == ["in/a.txt"]


@pytest.mark.parametrize("flag", ["--output=", "--split=test=", "--scratch=", ""])
def test_a_local_path_is_refused_before_any_work(service, bucket, flag, tmp_path, capfd):
    assert cli.run([*service.build, f"{flag}{tmp_path}", "--", *service.options]) == 2
    assert re.search(f"workers cannot (read|write to) {tmp_path};", capfd.readouterr().err)
    assert list(storage.sizes(bucket)) == ["in/a.txt"]


def test_a_refresh_of_local_inputs_is_refused(service, bucket, built, capfd):
    out = Path(built(FILES))
    files = {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file()}
    clouds.upload(f"{bucket}/out", files)
    assert cli.run(["refresh", f"{bucket}/out", "--runner=dataflow", "--", *service.options]) == 2
    assert "workers cannot read" in capfd.readouterr().err


def test_a_refused_job_is_told_and_leaves_nothing(service, bucket, capfd, monkeypatch):
    monkeypatch.setattr("apache_beam.utils.retry.Clock.sleep", lambda self, seconds: None)
    service.refusal = "Dataflow API has not been used in this project"
    assert cli.run([*service.build, "--", *service.options]) == 1
    assert service.refusal in capfd.readouterr().err
    assert not storage.sizes(f"{bucket}/out")


def interrupted_build(service, monkeypatch):
    monkeypatch.setattr("lengthwise.pipeline.runners.submit.PATIENCE", 0)
    service.on_poll.append(lambda: os.kill(os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return cli.run([*service.build, "--", *service.options])
    finally:
        signal.signal(signal.SIGINT, before)


def test_an_interrupt_cancels_the_job_and_clears_up(service, bucket, monkeypatch):
    assert interrupted_build(service, monkeypatch) == 1
    assert service.state == "CANCELLED"
    assert not storage.sizes(f"{bucket}/out")


@pytest.mark.slow
def test_a_job_that_outlives_an_interrupt_keeps_its_files(
    service, bucket, monkeypatch, tmp_path, capfd
):
    service.state_once_cancelled = "CANCELLING"
    assert interrupted_build(service, monkeypatch) == 1
    assert "may still be running" in capfd.readouterr().err
    service.state = "DONE"
    execute(service.jobs[0])
    assert stored_ids(clouds.download(f"{bucket}/out", tmp_path / "copy")).total() == 300


@pytest.mark.parametrize("option", ["temp_location", "staging_location"])
@pytest.mark.parametrize(("folder", "status"), [("-absent/tmp", 2), ("-closed/tmp", 1)])
def test_a_location_that_cannot_be_written_to_is_told_at_once(
    service, gcs, bucket, option, folder, status, capfd
):
    gcs.make_bucket(f"{bucket[5:]}-closed")
    gcs.fail("-closed", 403)
    given = f"--{option}={bucket}{folder}"
    assert cli.run([*service.build, "--", *service.options, given]) == status
    assert capfd.readouterr().err.startswith(f"error: {given} cannot be written to.")
    assert (service.jobs, list(gcs.objects(bucket))) == ([], ["in/a.txt"])


def test_the_main_job_on_real_text_with_everything_in_a_bucket(
    service, gcs, bucket, lengthwise, shared_data, tmp_path
):
    text, root = (shared_data / "shakespeare" / "plays.txt").read_text(), f"{bucket}/out"
    for folder in ("plays/", "plays/empty/", "out/"):  # As the Cloud Console makes them.
        gcs.put(f"{bucket}/{folder}", b"")
    gcs.put(f"{bucket}/plays/plays.txt", text.encode())
    build = ["build", f"{bucket}/plays", "-o", root, "--tokenizer=whitespace", "--runner=dataflow"]
    lengthwise(*build, "--no-wait", "--", *service.options, cwd=tmp_path)
    execute(service.jobs[0])
    assert gcs.tunnels, "TensorFlow's own client keeps its scratch files in the bucket"
    assert [name for name in gcs.objects(f"{root}/tmp") if name] == []

    lengthwise("verify", root)
    corpus, read = load(root), Counter()
    for batch in corpus.batches(batch_size=512, padding="longest"):
        read.update(corpus.decode(batch["text_ids"]))
    assert read == Counter(" ".join(line.split()) for line in text.splitlines() if line.strip())


@pytest.mark.slow
def test_the_templates_build_and_refresh(service, bucket, tmp_path):
    def launch(name, *parameters):
        job_file = f"{bucket}/launches/{name}/job_object"
        given = [f"--template_location={job_file}", f"--job_name={name}", "--runner=DataflowRunner"]
        image = "--sdk_container_image=my-image"
        assert template.launch([*parameters, *given, image, *service.options]) == 0
        job = json.loads(storage.read(job_file))
        assert (job["name"], staged_wheels(job), service.jobs) == (name, [], [])
        assert job["environment"]["workerPools"][0]["workerHarnessContainerImage"] == "my-image"
        execute(job)
        return layout.version_numbers(root)

    root = f"{bucket}/out"
    assert launch("build", f"--inputs={bucket}/in", f"--output={root}", "--buckets=3") == [1]
    assert launch("idle", f"--refresh={root}") == [1]
    clouds.upload(f"{bucket}/in", {"b.txt": "unheard of\n"})
    assert launch("nightly", f"--refresh={root}", "--vocab=frozen") == [1, 2]
    copy = clouds.download(root, tmp_path / "copy")
    assert vocabulary(copy) == vocabulary(copy, version=1)
    assert stored_ids(copy)[1, 1] == 1


def test_template_parameters_reach_the_spec_as_they_were_typed():
    argv = [
        '--inputs=["gs://b/a, b.csv", "gs://b/$(c)*.csv"]',
        "--output=gs://b/out",
        "--text=body=reviews[0].text",
        '--label_field=["stars", "mood=--lowercase"]',
        "--delimiter=-",
        "--shuffle=false",
        "--eos=true",
        "--boundaries=8,16",
        "--vocab_size=",
        "--labels=team=nlp",
    ]
    values = cli._parse(template.command_line(argv))
    assert values["beam"] == ["--labels=team=nlp"]
    assert flags.make(Spec, values) == Spec(
        inputs=["gs://b/a, b.csv", "gs://b/$(c)*.csv"],
        output="gs://b/out",
        text="body=reviews[0].text",
        label=["stars", "mood=--lowercase"],
        delimiter="-",
        shuffle=False,
        eos=True,
        boundaries=(8, 16),
    )


@pytest.mark.parametrize("command", template.FIELDS)
def test_template_metadata_is_current_and_valid(command):
    from apache_beam.options.pipeline_options import PipelineOptions
    from google.cloud.dataflow_v1beta3 import TemplateMetadata

    text = (ROOT / "launch" / "templates" / f"{command}.json").read_text()
    stale = "run `python -m lengthwise.launch.template launch/templates`"
    assert json.loads(text) == template.metadata(command), stale
    parameters = TemplateMetadata.from_json(text).parameters
    assert all(p.label and p.help_text for p in parameters)
    beams = {*PipelineOptions([]).get_all_options(), "label"}
    assert {p.name for p in parameters} & beams == {"sdk_container_image"}


def test_the_image_and_the_cluster_have_the_pinned_beam():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for name in ("Dockerfile", "flink-cluster.sh"):
        (version,) = re.findall(r"\bBEAM=(\S+)", (ROOT / "launch" / name).read_text())
        assert f"apache-beam[gcp]=={version}" in dependencies
