"""Stock torch_npu under `jumar exec -- torchrun`. JUMAR names the command."""

import os
import subprocess
import sys
import unittest
from pathlib import Path
from tempfile import NamedTemporaryFile

HERE = Path(__file__).resolve().parent
RANK = str(HERE / "rank.py")
CALLS = 14
# Far below HCCL_EXEC_TIMEOUT, so a mistake that only a timeout finds fails its test.
PATIENCE_S = 240


def torchrun(
    machine: str, ranks: int, program: list[str], *, forks: bool = True
) -> subprocess.CompletedProcess[str]:
    command = [os.environ["JUMAR"], "exec", *machine.split(), f"--ranks={ranks}", "--"]
    command += [str(Path(sys.executable).with_name("torchrun")), f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    if forks:
        # The ranks then share the launcher's import of PyTorch, which is most of the cost.
        command += ["--run-path", "--start-method=fork"]
    variables = {
        "GLOO_SOCKET_IFNAME": "lo",
        "HCCL_EXEC_TIMEOUT": "1836",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(HERE),
    }
    return subprocess.run(
        command + program,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )


class TorchNpu(unittest.TestCase):
    def expect_agreement(self, run: subprocess.CompletedProcess[str], lines: list[str]) -> None:
        self.assertEqual(run.returncode, 0, run.stderr)
        self.assertEqual(run.stdout.splitlines(), lines, run.stderr)
        self.assertNotIn(" refused (", run.stderr)

    def expect_failure(self, run: subprocess.CompletedProcess[str], pattern: str) -> None:
        self.assertNotEqual(run.returncode, 0, run.stderr)
        self.assertNotIn("passed", run.stdout)
        self.assertRegex(run.stderr, pattern)

    def test_two_ranks_agree_with_gloo(self) -> None:
        run = torchrun("--chip 910b", 2, [RANK, "compare"], forks=False)
        self.expect_agreement(run, [f"{CALLS} calls agree"] * 2)

    def test_eight_ranks_and_their_groups_agree_with_gloo(self) -> None:
        run = torchrun("--chip 950", 8, [RANK, "compare"])
        self.expect_agreement(run, [f"{2 * CALLS} calls agree"] * 8)

    def test_the_manuals_program_passes(self) -> None:
        manual = (HERE.parents[1] / "docs/hccl.md").read_text()
        with NamedTemporaryFile("w", suffix=".py") as program:
            program.write(manual.split("```python\n")[1].split("```")[0])
            program.flush()
            self.expect_agreement(torchrun("--mode sim", 3, [program.name]), [])

    def test_a_skipped_collective_is_named_without_a_timeout(self) -> None:
        run = torchrun("--chip 950", 2, [RANK, "skip"])
        self.expect_failure(run, "jumar: .* #2: (?=.*rank 0 has all-reduce).*rank 1 has broadcast")

    def test_any_other_operator_fails_with_its_name(self) -> None:
        self.expect_failure(torchrun("--chip 950", 1, [RANK, "compute"]), "aclnnSin")
        self.expect_failure(torchrun("--chip 910-93", 1, [RANK, "compute"]), "has no operator Sin")


if __name__ == "__main__":
    unittest.main()
