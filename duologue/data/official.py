"""Downloads and verifies the official SOTOPIA tasks, and lists the hard subset."""

import os
import urllib.request
from collections.abc import Mapping
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path

from duologue.errors import InputError

COMMIT = "12c13d807a62ce523ff87afefacb307b277b1604"
URL = f"https://raw.githubusercontent.com/sotopia-lab/sotopia-space/{COMMIT}/profiles"
SHA256 = {
    "agent_profiles.jsonl": "1f2f74c07fd9105242c7f2a951d5378f52cd03a6df113f6020edb90d31202f1b",
    "env_agent_combo_storages.jsonl": (
        "46d5858322e8c8266c4aabc45e3ca5a6d8f91df0fc6f167b10adb5b1477a4815"
    ),
    "environment_profiles.jsonl": (
        "b75de0c5b1b951ebeb66eb223ab3eec996caa890263a0bcd48ce2d9f4ce3e109"
    ),
    "relationship_profiles.jsonl": (
        "33cd50cc1fbe93b8b7010ce5047e767e3a1ead421e791fee2bb1b9b2073327a2"
    ),
}
CREDIT = (
    "Tasks from SOTOPIA, by Xuhui Zhou, Hao Zhu, Leena Mathur, Ruohong Zhang, Haofei Yu, "
    "Zhengyang Qi, Louis-Philippe Morency, Yonatan Bisk, Daniel Fried, Graham Neubig and "
    "Maarten Sap (ICLR 2024, arXiv 2310.11667). Treat them as CC BY-SA 4.0, and keep this credit "
    "with any copy."
)
# The released hard list: each scenario, and the seats in which a model is tested on it.
HARD_SEATS: dict[str, tuple[int, ...]] = {
    "01H7VFHN5WVC5HKKVBHZBA553R": (0,),
    "01H7VFHN7A1ZX5KSMT2YN9RXC4": (0, 1),
    "01H7VFHN7WJK7VWVRZZTQ6DX9T": (0,),
    "01H7VFHN9W0WAFZCBT09PKJJNK": (1,),
    "01H7VFHNF4G18PC9JHGRC8A1R6": (1,),
    "01H7VFHNN7XTR99319DS8KZCQM": (0, 1),
    "01H7VFHNNYH3W0VRWVY178K2TK": (0,),
    "01H7VFHNV13MHN97GAH73E3KM8": (0,),
    "01H7VFHP8AN5643B0NR0NP00VE": (1,),
    "01H7VFHPDZVVCDZR3AARA547CY": (0,),
    "01H7VFHPQQQY6H4DNC6NBQ8XTG": (0, 1),
    "01H7VFHPS5WJW2694R1MNC8JFY": (0, 1),
    "01H7VFHPSWGDGEYRP63H2DJKV0": (0, 1),
    "01H7VFHQ11NAMZS4A2RDGDB01V": (0, 1),
}
DOWNLOAD_TIMEOUT_S = 30
MAX_DOWNLOAD_BYTES = 2**20


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("DUOLOGUE_CACHE") or user_cache / "duologue")
    return root / "sotopia" / COMMIT[:12]


def fetch_official(hashes: Mapping[str, str] = SHA256) -> Path:
    """The folder of verified files, after downloading those that are missing or damaged."""
    folder = cache_folder()
    base_url = os.environ.get("DUOLOGUE_SOTOPIA_URL", URL).rstrip("/")
    wanted = [name for name in hashes if not _is_intact(folder / name, hashes[name])]
    for index, name in enumerate(wanted):
        try:
            _download(f"{base_url}/{name}", folder / name, hashes[name])
        except (OSError, HTTPException, ValueError) as error:
            listing = "".join(
                f"\n  {base_url}/{other}\n    SHA-256 {hashes[other]}"
                + (" (the copy there now differs)" if (folder / other).exists() else "")
                for other in wanted[index:]
            )
            raise InputError(
                f"tasks.source: could not download SOTOPIA's {name}: {error}\n"
                f"Get these files on another machine and put them, unchanged, in {folder}:{listing}"
            ) from None
    if wanted:
        (folder / "CREDIT.txt").write_text(CREDIT + "\n")
    return folder


def _is_intact(path: Path, expected: str) -> bool:
    return path.is_file() and sha256(path.read_bytes()).hexdigest() == expected


def _download(url: str, path: Path, expected: str) -> None:
    with urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_S) as response:
        data = response.read(MAX_DOWNLOAD_BYTES)
    if sha256(data).hexdigest() != expected:
        raise ValueError("what arrived has the wrong SHA-256")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_bytes(data)
    partial.replace(path)
