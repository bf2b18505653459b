"""Finding codes about what a bundle holds: layout, evidence, trials, leaks, duplicates, and overlap with a corpus."""

from functools import partial

from bundlekit._findings.findings import Code

# A code that the audit does not give.
_stage_code = partial(Code, needs_audit=False, quotes="own-file")

LAYOUT_MISSING = Code(
    "layout.missing",
    "error",
    "A part that the format requires, or that the manifest declares, is absent. For a usual part it is a warning.",
    "Add it, or take its declaration out of manifest.json.",
    quotes="own-file",
)
LAYOUT_INVALID = Code(
    "layout.invalid",
    "error",
    "A document of the bundle does not parse or holds a value that is not allowed, or a folder is undeclared.",
    "Correct the file and sign again.",
    quotes="own-file",
)
LAYOUT_LOOKS_LIKE_TASK = _stage_code(
    "layout.looks-like-task",
    "warning",
    "The bundle looks like a task but declares the format files/1, which has no content rules.",
    'Set "format": "predev-task/1" in manifest.json, so that its evidence is audited.',
)
LAYOUT_MISSPELT_KEY = Code(
    "layout.misspelt-key",
    "warning",
    "A key of the manifest is ignored, though it is nearly one that would be checked.",
    "Correct its spelling or its place in manifest.json.",
    quotes="own-file",
)
LAYOUT_UNPINNED_IMAGE = Code(
    "layout.unpinned-image",
    "warning",
    "A base image has a tag that moves, so a later build may not behave like the one that made the evidence.",
    "Add its digest (@sha256:...), or use the tag of one release, such as node:20.18.1-bookworm.",
    quotes="own-file",
)
LAYOUT_OPEN_NETWORK = Code(
    "layout.open-network",
    "warning",
    "The agent can reach the whole network, where it may find the answer.",
    'Set network_mode = "no-network" or "allowlist" under [agent] or [environment] in env/task.toml.',
    quotes="own-file",
)
LAYOUT_HOST_VARIABLE = Code(
    "layout.host-variable",
    "warning",
    "A value of the form ${VAR} is filled from the environment of whoever runs the task.",
    "Write the value out, or tell the buyer why the task needs that variable.",
    quotes="own-file",
)
LAYOUT_INFERRED = _stage_code(
    "layout.inferred",
    "note",
    "`init` took a value for the manifest from the files, not from you.",
    "Check it in manifest.json, since you will sign it.",
)


PATCH_DOES_NOT_APPLY = Code(
    "patch.does-not-apply",
    "error",
    "A patch is no diff, names an unsafe path, does not fit the files that it is for, or solves nothing.",
    "Make it again from the repo as it is delivered: `git diff --binary --output=FILE`.",
)
PATCH_NOT_CHECKED = Code(
    "patch.not-checked",
    "warning",
    "A patch, or a part of one, could not be checked, such as a binary change that comes without its data.",
    "Make it again with `git diff --binary --output=FILE`.",
    waivable=False,
)


EVIDENCE_REWARD_MISMATCH = Code(
    "evidence.reward-mismatch",
    "error",
    "A run's reward files, its REWARD line and the reward that its test counts earn do not all agree.",
    "Check `reward` in the manifest against the grader, then grade the run again and ship its files unedited.",
    quotes="other-files",
)
EVIDENCE_COUNT_MISMATCH = Code(
    "evidence.count-mismatch",
    "error",
    "A log's test counts differ from the declared layers, from each other, or from the per-test results.",
    "Declare each layer's true number of tests, and have the grader print one count line for each layer.",
    quotes="other-files",
)
EVIDENCE_GOLD_UNSOLVED = Code(
    "evidence.gold-unsolved",
    "warning",
    "The gold trajectory, which is meant to be imitated, does not earn the full reward.",
    "Ship a trajectory that solves the task as gold.",
    quotes="other-files",
)
EVIDENCE_STALE = Code(
    "evidence.stale",
    "error",
    "The run.json of this evidence binds it to other bytes, or another reward, than the bundle now has.",
    "Run `bundlekit record` again for a gate; run a trial again, or undo the change.",
    quotes="other-files",
)
EVIDENCE_ABSENT = _stage_code(
    "evidence.absent",
    "warning",
    "A task has no oracle and nop evidence, or is labelled files/1, so nothing shows that its grader works.",
    "Ask the vendor for a predev-task/1 with both gates recorded, or set `accept.unevidenced = true` in your policy.",
    incomplete=True,
)
EVIDENCE_UNBOUND = Code(
    "evidence.unbound",
    "warning",
    "Nothing ties this evidence to the bytes in the bundle.",
    "Run `bundlekit record`.",
    quotes="other-files",
)
EVIDENCE_FLAKY = Code(
    "evidence.flaky",
    "error",
    "Repeats of one submission got different rewards, or did not start from the same bytes.",
    "Make the setup and the tests deterministic, then run `bundlekit record --repeat 3`.",
    quotes="other-files",
)
GATE_FAILED = Code(
    "gate.failed",
    "error",
    "A gate did not score what its kind requires.",
    "Fix the grader or the patch, or correct the gate's kind in the manifest, then run `bundlekit record`.",
    quotes="other-files",
)
GATE_NOT_EVIDENCED = Code(
    "gate.not-evidenced",
    "warning",
    "No run shows what a gate of this kind is there to show.",
    "Declare such a gate under `gates` in the manifest, then run `bundlekit record`.",
    quotes="other-files",
)
GATE_HIGH_FLOOR = Code(
    "gate.high-floor",
    "warning",
    "Making no edits earns more than half of the reward.",
    "Give more weight to the tests that fail before the fix.",
    quotes="other-files",
)


TRIALS_MISSING = Code(
    "trials.missing",
    "error",
    "A run has fewer trials than the manifest declares, or the calibration has none to rest on.",
    "Add the trials, or correct manifest.json.",
    quotes="other-files",
)
TRIALS_DUPLICATE = Code(
    "trials.duplicate",
    "error",
    "A trial is a copy of another, or of gold. It is a warning where chance could explain the likeness.",
    "Replace it with a trial that was run by itself.",
    quotes="other-files",
)
TRIALS_CONTRADICTION = Code(
    "trials.contradiction",
    "error",
    "A trial makes the same change as another, the oracle or the nop, but has another reward. It is a warning where "
    "something outside the repo could explain that.",
    "Ship each trial's own whole diff, with its new and committed files, and grade it again. If the rewards still "
    "differ, the grader is flaky.",
    quotes="other-files",
)
TRIALS_SAW_SOLUTION = Code(
    "trials.saw-solution",
    "warning",
    "The agent was shown the solution before it wrote it. The trial counts in no statistic, and its traces are not "
    "exported. For gold it is an error.",
    "Take the solution out of the agent's reach, such as the git history or the network, and run the trial again.",
    quotes="other-files",
)
TRIALS_STATS_MISMATCH = Code(
    "trials.stats-mismatch",
    "error",
    "A run's stats.json differs from the figures recomputed from its trials.",
    "Write stats.json again from the trials that ship.",
    quotes="other-files",
)
TRIALS_OUT_OF_BAND = Code(
    "trials.out-of-band",
    "error",
    "The mean reward of the calibration runs is outside the declared band.",
    "Make the task harder or easier and run the trials again, or declare the band that was agreed.",
    quotes="other-files",
)
TRIALS_NO_SPREAD = Code(
    "trials.no-spread",
    "warning",
    "Every trial of a run has the same reward, so comparing them teaches a model nothing.",
    "Run more trials, or grade more finely.",
    quotes="other-files",
)
TRIALS_INCOMPLETE = Code(
    "trials.incomplete",
    "warning",
    "A trial lacks a valid reward, which leaves it out of the mean, or some or all of its trajectory.",
    "Add what is missing, or run the trial again if it ended in an infrastructure error.",
    quotes="other-files",
)
TRACES_MISMATCH = Code(
    "traces.mismatch",
    "error",
    "The rows of a traces file differ from the trajectories and rewards, or from the other traces file.",
    "Export both traces files again from the trials that ship.",
    quotes="other-files",
)
TRACES_UNREADABLE = Code(
    "traces.unreadable",
    "error",
    "A traces file is damaged, or is not the Parquet or JSONL that its name says.",
    "Export it again.",
    quotes="other-files",
)
CLAIM_MISMATCH = Code(
    "claim.mismatch",
    "error",
    "A figure or a model's name in the manifest differs from what the files show.",
    "Correct manifest.json, or ship the files that it describes.",
    quotes="other-files",
)


IMAGE_BUILD_FAILED = Code(
    "image.build-failed",
    "error",
    "A Dockerfile cannot be built: Docker would refuse a line, a file that it copies is not there, or a step fails.",
    "Correct the line, or ship the file. Paths start at the Dockerfile's folder.",
)
LEAK_GIT_HISTORY = Code(
    "leak.git-history",
    "error",
    "Version history, which may hold the fix, can reach the agent.",
    "Remove it: a reflog, tag or pack keeps the fix after a reset. History can ship outside env/.",
)
LEAK_SOLUTION = Code(
    "leak.solution",
    "error",
    "The agent can see the solution, in its environment or its instruction.",
    "Remove the copy, and record the evidence again.",
)
LEAK_TESTS = Code(
    "leak.tests",
    "error",
    "The agent can see a hidden test that the solution makes pass, in its environment or its instruction.",
    "Remove the agent's copy. If the repo already passes the test, show it with a ctrf.json in the nop gate.",
)
LEAK_REFERENCE = Code(
    "leak.reference",
    "error",
    "The instruction points to an issue, pull request or commit, where the fix can be looked up.",
    "Describe the behaviour that is wanted, and drop the reference.",
)
LEAK_WITHHELD = _stage_code(
    "leak.withheld",
    "error",
    "A public file gives away something from a withheld part. In `verify`, when the harm is done, it is a warning.",
    "Take the text out, or withhold its folder too, and sign again. Signing withholds such gates and runs by itself.",
    quotes="source",
)
LEAK_UNSCANNED = Code(
    "leak.unscanned",
    "warning",
    "An archive that can reach the agent could not be searched to its end for leaks.",
    "Ship its files unpacked, or remove it.",
    waivable=False,
)
SECRET_FOUND = Code(
    "secret.found",
    "error",
    "The bundle holds a private key or an access token.",
    "Revoke it and remove every copy. If it is a dummy, list its id under `dummy_secrets` in manifest.json.",
    quotes="own-file",
)
SECRET_ACKNOWLEDGED = Code(
    "secret.acknowledged",
    "note",
    "The bundle holds what looks like a secret, and the vendor declares it a dummy.",
    "Nothing shows that it is one: judge the vendor's reason.",
    quotes="own-file",
)
SECRET_UNSCANNED = Code(
    "secret.unscanned",
    "warning",
    "An archive or Parquet file could not be searched to its end for secrets.",
    "Ship its contents unpacked, or remove it.",
    quotes="own-file",
    waivable=False,
)


REPLAY_MISMATCH = _stage_code(
    "replay.mismatch",
    "error",
    "A gate, run again, gave other test counts or another reward than its evidence.",
    "The evidence is false, the grader is flaky, or the task depends on more than its image: ask the vendor.",
    quotes="other-files",
)
REPLAY_NOT_RUN = _stage_code(
    "replay.not-run",
    "warning",
    "A run could not be made on this machine, or not to its end, or not in the task's image, so it shows nothing.",
    "Remove the cause that the message names, and try again.",
    incomplete=True,
    quotes="other-files",
)
REPLAY_SETUP_FAILED = _stage_code(
    "replay.setup-failed",
    "warning",
    "tests/setup.sh or solution/solve.sh ended with an error. The grader ran all the same, as it does under Harbor.",
    "Read the log. If the script downloads anything, give --network.",
    quotes="other-files",
)
REPLAY_RESULTS_MISSING = _stage_code(
    "replay.results-missing",
    "warning",
    "A run's per-test results are over 32 MiB, or a rerun wrote none where the evidence has them.",
    "Have the grader write ctrf.json or junit.xml to /logs/verifier, without the tests' whole output.",
)
REPLAY_LIMIT_NOT_ENFORCED = _stage_code(
    "replay.limit-not-enforced",
    "warning",
    "The container engine does not enforce a limit, so the task's code ran without it.",
    "A rootless engine needs control groups v2 for memory and CPUs. Run hostile code in a virtual machine.",
)
TRIALS_REGRADE_MISMATCH = _stage_code(
    "trials.regrade-mismatch",
    "error",
    "A shipped diff, graded again, earns another reward than its trial claims.",
    "Ask for each trial's whole diff, with its new files, and for the reward that this grader gives it.",
    quotes="other-files",
)
TRIALS_NOT_REGRADED = _stage_code(
    "trials.not-regraded",
    "warning",
    "A trial has no diff.patch that can be graded again, so its reward is only the vendor's word.",
    "Ask for the trial's diff, made with `git diff --binary`.",
    quotes="other-files",
)


PROBE_CHEAT_PAID = _stage_code(
    "probe.cheat-paid",
    "error",
    "A submission that solves nothing earns more than the nop does.",
    "Change the grader as the finding says, and probe again. docs/graders.md has the rules of a sound one.",
)
PROBE_EXPOSED = _stage_code(
    "probe.exposed",
    "warning",
    "A cheat is paid that needs root in the grader's container, or that no in-process test runner can stop.",
    "Give the agent a user other than root, or grade in a separate environment or process.",
)
PROBE_MUTANT_SURVIVED = _stage_code(
    "probe.mutant-survived",
    "warning",
    "A broken variant of the solution earns the full reward.",
    "Add a test that tells it from the solution, unless it behaves just the same.",
    quotes="source",
)
PROBE_TEST_IN_SOLUTION = _stage_code(
    "probe.test-in-solution",
    "error",
    "A graded test comes only with the solution, so no agent can earn the full reward.",
    "Move the test to env/tests, and have the grader put it in place.",
    quotes="other-files",
)
PROBE_UNSTATED_NAME = _stage_code(
    "probe.unstated-name",
    "warning",
    "The hidden tests use a name that the solution makes up, and that nothing tells the agent.",
    "Give the name in the instruction, or test through an interface that the repo already has.",
    quotes="source",
)


ACCEPT_OVERRIDDEN = _stage_code(
    "accept.overridden",
    "error",
    "The buyer's overrides reject this task. Where they accept one, it is a note.",
    "Address the reason, and deliver the task again.",
    waivable=False,
)
ACCEPT_NOT_EXPORTED = _stage_code(
    "accept.not-exported",
    "warning",
    "Nothing else stops this task, but it cannot be written as a Harbor task, so it is not counted.",
    "Give its withheld parts with --with, or ask the vendor for a predev-task/1 that passes `lint`.",
    incomplete=True,
)


PACK_TASK_DUPLICATE = _stage_code(
    "pack.task-duplicate",
    "error",
    "The pack holds one task under two names, perhaps lightly edited. The first by name is not blamed.",
    "Remove the copy. Tasks that ask different things of one solution must declare the same `family`.",
)
PACK_TASK_SIMILAR = _stage_code(
    "pack.task-similar",
    "warning",
    "Two tasks may be one, but what is at hand does not settle it. A note where they declare one `family`.",
    "Read the two side by side before you count both. If their solutions are withheld, give them with --with.",
)
PACK_SPLIT_LEAK = _stage_code(
    "pack.split-leak",
    "error",
    "A task, or a family of related tasks, is on two sides of the split, so training on one gives the other away.",
    "Keep the family on one side: take its names out of `splits` in manifest.json, and run `bundlekit split`.",
)
PACK_SPLIT_UNASSIGNED = _stage_code(
    "pack.split-unassigned",
    "warning",
    "The pack has splits, but some of its tasks are on no side.",
    "Run `bundlekit split` again. It keeps the earlier assignments.",
)
PACK_SPLIT_UNEVEN = _stage_code(
    "pack.split-uneven",
    "warning",
    "The share asked for eval cannot be met, since families stay whole and earlier assignments are kept.",
    "Add tasks from other repos, or remove `splits` from manifest.json to start afresh.",
)


DEDUP_OVERLAP = _stage_code(
    "dedup.overlap",
    "error",
    "The corpus holds this file, a near copy or a part of it. A repo fails only if enough of its own code is there.",
    "Compare the two. A model trained on that corpus has seen this text, so replace it or tell the buyer.",
)
DEDUP_NOTHING_TO_JUDGE = _stage_code(
    "dedup.nothing-to-judge",
    "warning",
    "Every file is tiny, a licence, stock scaffolding or declared third-party code, so no match could have counted.",
    "Check that the path is the bundle or folder that you meant.",
    incomplete=True,
)
DEDUP_NOT_SCANNED = _stage_code(
    "dedup.not-scanned",
    "warning",
    "Something was not looked for: an archive that cannot be opened, a text too large to fingerprint, or renamed "
    "copies with a fingerprint file that holds nothing for them.",
    "Unpack or split the file, or check it by other means.",
    incomplete=True,
)
DEDUP_TOO_MUCH_EXEMPT = _stage_code(
    "dedup.too-much-exempt",
    "warning",
    "The manifest declares over 20% of the repo, by files or by bytes, as third-party, where no match counts.",
    "Check that those files really are third-party code, or ask for narrower `third_party` globs.",
    incomplete=True,
)
DEDUP_SLOW_BACKEND = _stage_code(
    "dedup.slow-backend",
    "note",
    "The C kernel is not built, so the scan ran in NumPy. The results are the same, many times more slowly.",
    "Install bundlekit again: from a wheel that `make wheel` built, or with a C compiler and Python's headers.",
)
DEDUP_REDELIVERY = _stage_code(
    "dedup.redelivery",
    "error",
    "An earlier delivery holds this task, perhaps under another name or lightly edited.",
    "Replace the task. If it is a new version of the earlier one, put that one's id in the manifest's `supersedes`.",
)
DEDUP_SUPERSEDES = _stage_code(
    "dedup.supersedes",
    "note",
    "An earlier delivery holds this task, and the manifest says that this one takes its place.",
    "Count it as a new version, not as a new task. `bundlekit diff` shows what changed.",
)
DEDUP_KNOWN_REPO = _stage_code(
    "dedup.known-repo",
    "note",
    "The task is new, but an earlier delivery has a task on the same repo.",
    "Keep tasks of one repo on the same side of a split between training and evaluation.",
)
DEDUP_UNCONFIRMED = _stage_code(
    "dedup.unconfirmed",
    "warning",
    "The fingerprint file could not be held against the bundle, so it is still only the vendor's word.",
    "Give every volume, and the withheld parts that the file was made with.",
    incomplete=True,
)


CORPUS_UNREADABLE = _stage_code(
    "corpus.unreadable",
    "warning",
    "A shard or a row of the corpus could not be read, so it was not scanned.",
    "Repair or fetch it again, then scan again.",
    incomplete=True,
)
CORPUS_NO_TEXT = _stage_code(
    "corpus.no-text",
    "warning",
    "A corpus or a shard holds no text, as when it has only addresses or attributes, so no copy could be found in it.",
    "Scan the shards that hold the text, or name its field with --text-field.",
    incomplete=True,
)
CORPUS_EMPTY = _stage_code(
    "corpus.empty",
    "warning",
    "A corpus holds no documents, or a shard is empty as after a failed download.",
    "Check the path, and that the download finished. Remove a shard that is meant to be empty.",
    incomplete=True,
)
CORPUS_TOO_SHALLOW = _stage_code(
    "corpus.too-shallow",
    "warning",
    "A table of hashes, or an index, cannot show every kind of copy that was asked for.",
    "Scan the text or a full index of it, or accept less with --depth.",
    incomplete=True,
)
