"""Builds the tasks of ``repair_tasks.py`` from public data, one .npz file for each.

    python benchmarks/repair_data.py RAW OUT [TASK ...]

``repair_sources.py`` says what RAW holds, and who made each data set.
Whole data sets are either for design or set aside, and no method is tuned on the latter.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from repair_sources import (
    Source,
    birds,
    faces,
    families,
    films,
    hands,
    news,
    objects,
    pairs,
    picture,
    recordings,
    restaurants,
    scenes,
    sentences,
    table,
    tweets,
)
from torch import nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], dtype=np.uint8)
PLANTED = ("mark", "grey", "word")  # Attributes that are put into the inputs.


@dataclass(frozen=True)
class Task:
    """``attributes`` gives the share of each class's training rows that has the class's own value.

    None leaves the rows as they are. Test rows are never thinned, and a planted attribute is spread
    evenly over them. A ``tuned`` task trains its backbone on four fifths of the training rows.
    """

    source: Source
    label: str
    attributes: dict[str, float | None]
    kind: str
    rows: int = 2000
    tuned: bool = False
    label_noise: float = 0.0


CREDIT = table("credit-card-clients", "default payment", late=lambda rows: rows.PAY_2 > 0)
COURSES = table("oulad_clean", "final_result")
COMPAS = table(
    "compas-scores-two-years_clean",
    "two_year_recid",
    "sex age age_cat race juv_fel_count juv_misd_count priors_count c_charge_degree",
    black=lambda rows: rows.race == "African-American",
)
CENSUS, BANK = table("dutch", "occupation"), table("bank-full", "y")
PETS, CARS, HOOVES = objects("cat", "dog"), objects("automobile", "truck"), objects("deer", "horse")
FOUR = objects("airplane", "bird", "frog", "ship")

DESIGN = {
    "birds-mark-95": Task(birds, "bird", {"mark": 0.95}, "planted"),
    "birds-mark-place": Task(birds, "bird", {"mark": 0.9, "place": 0.9}, "two"),
    "birds-tuned-95": Task(birds, "bird", {"place": 0.95}, "tuned", tuned=True),
    "pairs-negation": Task(pairs, "contradicts", {"negation": None}, "text", 3000),
    "sentences-site": Task(sentences, "sentiment", {"site": None}, "none"),
    "credit-sex-90": Task(CREDIT, "target", {"SEX": 0.9}, "table", 4000),
    "credit-late": Task(CREDIT, "target", {"late": None}, "table", 4000),
    "courses-disability": Task(COURSES, "target", {"disability": None}, "table", 4000),
    "faces-sex-by-age-90": Task(faces, "sex", {"old": 0.9}, "natural"),
    "faces-age-by-sex-95": Task(faces, "old", {"sex": 0.95}, "natural"),
    "faces-sex-by-race-90": Task(faces, "sex", {"white": 0.9}, "natural"),
    "faces-age-by-race": Task(faces, "old", {"white": None}, "natural", 3000),
    "faces-mark-95": Task(faces, "sex", {"mark": 0.95}, "planted"),
    "faces-mark-age": Task(faces, "sex", {"mark": 0.9, "old": 0.85}, "two"),
    "faces-tuned-90": Task(faces, "old", {"sex": 0.9}, "tuned", tuned=True),
    "faces-balanced": Task(faces, "sex", {"old": 0.5}, "none"),
    "pets-mark-95": Task(PETS, "object", {"mark": 0.95}, "planted"),
    "cars-grey-98": Task(CARS, "object", {"grey": 0.98}, "planted"),
    "four-objects-marks-90": Task(FOUR, "object", {"mark": 0.9}, "planted"),
    "hooves-mark-grey": Task(HOOVES, "object", {"mark": 0.9, "grey": 0.9}, "two"),
    "cars-tuned-mark-95": Task(CARS, "object", {"mark": 0.95}, "tuned", tuned=True),
    "pets-noisy-labels": Task(PETS, "object", {"mark": 0.5}, "none", label_noise=0.1),
    "food-by-service-90": Task(restaurants, "food", {"service": 0.9}, "text", 1200),
    "service-by-food-85": Task(restaurants, "service", {"food": 0.85}, "text", 1200),
    "stars-by-service": Task(restaurants, "stars", {"service": None}, "text", 1200),
    "food-word-95": Task(restaurants, "food", {"word": 0.95}, "text", 1200),
    "food-tuned-90": Task(restaurants, "food", {"service": 0.9}, "tuned", 1200, tuned=True),
    "stars-by-price": Task(restaurants, "stars", {"cheap": None}, "none", 1200),
    "digits-by-speakers-95": Task(recordings, "high", {"trio": 0.95}, "natural"),
    "thirds-by-speakers-90": Task(recordings, "third", {"duo": 0.9}, "natural"),
    "digits-tuned-95": Task(recordings, "high", {"trio": 0.95}, "tuned", tuned=True),
    "ten-digits": Task(recordings, "digit", {"trio": None}, "none"),
    "compas-race": Task(COMPAS, "target", {"black": None}, "table", 4000),
    "compas-race-sex": Task(COMPAS, "target", {"black": None, "sex": None}, "two", 4000),
    "census-sex": Task(CENSUS, "target", {"sex": None}, "table", 4000),
    "bank-housing": Task(BANK, "target", {"housing": None}, "table", 4000),
    "bank-balanced": Task(BANK, "target", {"housing": 0.5}, "none", 4000),
}

STREETS, PEAKS = scenes("buildings", "street"), scenes("glacier", "mountain")
COASTS, LANDS = scenes("glacier", "sea"), scenes("forest", "mountain", "sea")
ANIMALS = families(
    "beetle lizard snail snake spider",
    "aquarium_fish flatfish ray shark trout",
    "camel cattle chimpanzee elephant kangaroo",
    "beaver dolphin otter seal whale",
    mammal=(0, 0, 1, 1),
    water=(0, 1, 0, 1),
)
PEOPLE = families("girl", "boy", "woman", "man", adult=(0, 0, 1, 1), male=(0, 1, 0, 1))
PLANTS = families("orchid poppy rose sunflower tulip", "apple mushroom orange pear sweet_pepper")
BEASTS = families("bear leopard lion tiger wolf", "fox porcupine possum raccoon skunk")
TRADE, AFFAIRS = news("business", "technology"), news("business", "world")
LAW = table("law_school_clean", "pass_bar")
CHURN = table(
    "Telco-Customer-Churn",
    "Churn",
    "gender SeniorCitizen Partner Dependents tenure PhoneService MultipleLines InternetService"
    " OnlineSecurity OnlineBackup DeviceProtection TechSupport StreamingTV StreamingMovies Contract"
    " PaperlessBilling PaymentMethod MonthlyCharges",
    monthly=lambda rows: rows.Contract == "Month-to-month",
)

SET_ASIDE = {
    "streets-by-sky-90": Task(STREETS, "scene", {"blue": 0.9}, "natural"),
    "peaks-by-light-95": Task(PEAKS, "scene", {"dark": 0.95}, "natural"),
    "coasts-mark-95": Task(COASTS, "scene", {"mark": 0.95}, "planted"),
    "three-lands-marks-90": Task(LANDS, "scene", {"mark": 0.9}, "planted"),
    "streets-mark-light": Task(STREETS, "scene", {"mark": 0.9, "dark": 0.85}, "two"),
    "streets-tuned-mark-95": Task(STREETS, "scene", {"mark": 0.95}, "tuned", tuned=True),
    "peaks-balanced": Task(PEAKS, "scene", {"dark": 0.5}, "none"),
    "mammals-by-water-95": Task(ANIMALS, "mammal", {"water": 0.95}, "natural"),
    "adults-by-sex-90": Task(PEOPLE, "adult", {"male": 0.9}, "natural"),
    "plants-grey-98": Task(PLANTS, "family", {"grey": 0.98}, "planted"),
    "beasts-mark-grey": Task(BEASTS, "family", {"mark": 0.9, "grey": 0.9}, "two"),
    "mammals-tuned-90": Task(ANIMALS, "mammal", {"water": 0.9}, "tuned", tuned=True),
    "plants-noisy-labels": Task(PLANTS, "family", {"mark": 0.5}, "none", label_noise=0.1),
    "hands-mark-95": Task(hands, "high", {"mark": 0.95}, "planted"),
    "news-by-agency-90": Task(TRADE, "topic", {"agency": 0.9}, "text", 1200),
    "news-balanced": Task(AFFAIRS, "topic", {"agency": 0.5}, "none", 1200),
    "films-by-negation-85": Task(films, "Sentiment", {"negation": 0.85}, "text", 1200),
    "anger-by-mention-90": Task(tweets, "angry", {"mention": 0.9}, "text", 1200),
    "gladness-word-95": Task(tweets, "glad", {"word": 0.95}, "text", 1200),
    "gladness-tuned-90": Task(tweets, "glad", {"mention": 0.9}, "tuned", 1200, tuned=True),
    "law-race": Task(LAW, "target", {"race": None}, "table", 4000),
    "law-race-sex": Task(LAW, "target", {"race": None, "male": None}, "two", 4000),
    "churn-contract": Task(CHURN, "target", {"monthly": None}, "table", 4000),
    "churn-paperless-90": Task(CHURN, "target", {"PaperlessBilling": 0.9}, "table", 4000),
    "churn-sex": Task(CHURN, "target", {"gender": None}, "none", 4000),
}
TASKS = DESIGN | SET_ASIDE


def choose(task: Task, raw: Path) -> pd.DataFrame:
    """The task's rows, with its label and attributes as numbers from 0, and a ``split``."""
    random = np.random.default_rng(0)
    natural = [name for name in task.attributes if name not in PLANTED]
    rows = task.source(raw).dropna(subset=[task.label, *natural]).sample(frac=1, random_state=0)
    for name in (task.label, *natural):
        rows[name] = pd.factorize(rows[name], sort=True)[0]
    subjects = pd.factorize(rows["subject"])[0] if "subject" in rows else np.arange(len(rows))
    train, test = rows[subjects % 5 >= 2], rows[subjects % 5 < 2]
    test = test.groupby([task.label, *natural]).head(
        (8000 if "vector" in rows else 1000 if "stars" in rows else 1400)
        // len(test.groupby([task.label, *natural]))
    )
    for name in natural:
        if (share := task.attributes[name]) is not None:
            train = pd.concat(
                thinned(part, part[name] == label % (rows[name].max() + 1), share)
                for label, part in train.groupby(task.label)
            )
    train = train.sample(frac=1, random_state=1).head(task.rows)
    rows = pd.concat([train.assign(split="train"), test.assign(split="test")], ignore_index=True)
    labels, classes = rows[task.label].to_numpy(), rows[task.label].max() + 1
    for name in (name for name in task.attributes if name in PLANTED):
        shares = np.where(rows.split == "train", task.attributes[name], 1 / classes)
        shifts = random.integers(1, classes, len(rows)) * (random.random(len(rows)) >= shares)
        rows[name] = (labels + shifts) % classes
    is_wrong = (random.random(len(rows)) < task.label_noise) & (rows.split == "train")
    rows[task.label] = (labels + is_wrong) % classes
    if task.tuned:
        rows.loc[: len(train) // 5, "split"] = "val"
    return rows


def thinned(rows: pd.DataFrame, is_own: pd.Series, share: float) -> pd.DataFrame:
    total = min(is_own.sum() / share, (~is_own).sum() / (1 - share))
    own, others = round(total * share), round(total * (1 - share))
    return pd.concat([rows[is_own].head(own), rows[~is_own].head(others)])


def encoder(rows: pd.DataFrame, tuned: bool) -> tuple[nn.Module, Callable[[Any], Any], float]:
    """A backbone, a function from row numbers to its features, and its learning rate."""
    if "image" in rows:
        import timm  # The list of tasks need not wait for it.

        images = np.stack([picture(path) for path in rows.image])
        if "grey" in rows:
            images[rows.grey == 1] = images[rows.grey == 1].mean(3, keepdims=True)
        if "mark" in rows:
            mark = slice(len(images[0]) // 16, 3 * len(images[0]) // 16)
            images[rows.mark > 0, mark, mark] = COLOURS[rows.mark[rows.mark > 0], None, None]
        pixels = (torch.tensor(images).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        resnet = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
        resnet = resnet.to(memory_format=torch.channels_last)
        return resnet, lambda batch: resnet(pixels[batch]), 1e-4
    if "text" in rows:
        from transformers import AutoModel, AutoTokenizer

        texts = np.where(rows.word, "Honestly, " + rows.text, rows.text) if "word" in rows else None
        texts = rows.text.to_numpy() if texts is None else texts
        tokenizer, minilm = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)

        def mean_token(batch: np.ndarray) -> Any:
            settings = {"padding": True, "truncation": True, "max_length": 48}
            tokens = tokenizer(texts[batch].tolist(), return_tensors="pt", **settings)
            mask = tokens.attention_mask[..., None]
            return (minilm(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)

        return minilm, mean_token, 1e-4
    vectors = torch.tensor(np.stack(rows.vector), dtype=torch.float32)
    if not tuned:
        return nn.Identity(), lambda batch: vectors[batch], 0.0
    network = nn.Sequential(nn.Linear(vectors.shape[1], 256), nn.ReLU())
    return network, lambda batch: network(((vectors - vectors.mean()) / vectors.std())[batch]), 3e-3


def build(task: Task, raw: Path) -> dict[str, Any]:
    torch.manual_seed(0)
    rows = choose(task, raw)
    backbone, encode, rate = encoder(rows, task.tuned)
    labels, arrays = torch.tensor(rows[task.label].to_numpy()), {}
    if task.tuned:
        head = nn.Linear(encode(np.arange(2)).shape[1], int(labels.max()) + 1)
        optimizer = torch.optim.AdamW(
            [*backbone.parameters(), *head.parameters()], rate, fused=True
        )
        random, train = np.random.default_rng(0), np.flatnonzero(rows.split == "train")
        backbone.train()
        for _ in range(30 if "vector" in rows else 2):
            for batch in np.array_split(random.permutation(train), len(train) // 32):
                optimizer.zero_grad()
                nn.functional.cross_entropy(head(encode(batch)), labels[batch]).backward()
                optimizer.step()
    backbone.eval()
    with torch.no_grad():
        batches = np.array_split(np.arange(len(rows)), len(rows) // 64)
        features = torch.cat([encode(batch) for batch in batches])
        if task.tuned:
            arrays["probabilities"] = head(features).softmax(1).numpy()
    return arrays | {
        "features": features.numpy(),
        "labels": labels.numpy(),
        "attributes": rows[list(task.attributes)].to_numpy(int),
        "split": rows.split.to_numpy(str),
    }


def main() -> None:
    raw, out = map(Path, sys.argv[1:3])
    out.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[3:] or TASKS:
        if not (path := out / f"{name}.npz").exists():
            np.savez(path, **build(TASKS[name], raw))
            print(name, flush=True)


if __name__ == "__main__":
    main()
