"""What a column or an array is for: the usual names of each role, and the user's own choices."""

import codecs
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

# A role's first name beats the others, and a word beats a letter. A final "s" does not count.
_NAMES = {
    "image": "path image file filename image_path file_path image_file img img_path img_filename",
    "text": "text sentence comment_text comment review tweet content document",
    "features": "features feats embeddings embeds emb vectors x arr_0",
    "label": "label class target y_true y arr_1",
    "classes": "classes class_names label_names target_names",
    "attribute": "attribute attr spurious confounder a",
    "split": "split partition subset set",
    "subject": "subject subject_id patient patient_id",
    "name": "name path file filename image_path",
    "probabilities": "probabilities probability probs proba y_prob y_proba",
    "logits": "logits",
    "predictions": "predictions preds y_pred predicted",
    # These count only where no column has a usual name, and only one of them is there.
    "likely label": "gold_label finding_label label_name class_id class_name category diagnosis dx "
    "sentiment classes",
    "likely image": "image_id image_name image_index img_id img_name file_id photo_id id_code "
    "fname name id",
}
NAMES = {role: names.split() for role, names in _NAMES.items()}
PAIRS = (
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("question1", "question2"),
    ("question", "sentence"),
)
TEXTS = ("text", "text pair")  # The roles whose cells may hold line breaks
OUTPUTS = ("probabilities", "logits", "predictions")
BOOKKEEPING = ("format", "format_version", "origin", "attribute_descriptions")


def header_key(name: str) -> str:
    """What all the spellings of a column's name have in common."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def _singular(name: str) -> str:
    return header_key(name).removesuffix("s")


_KEYS = {role: set(map(_singular, names)) for role, names in NAMES.items()}


def role_of(name: str) -> str | None:
    return next((role for role, keys in _KEYS.items() if _singular(name) in keys), None)


def candidates(role: str, names: Iterable[str]) -> list[str]:
    """Those of ``names`` that fit ``role`` best. If there are several, the user has to choose."""
    own = NAMES[role][0]
    fitting = [name for name in names if _singular(name) in _KEYS[role]]
    if role.startswith("likely"):
        return fitting
    exact = [name for name in fitting if header_key(name) == own]
    plural = [name for name in fitting if _singular(name) == _singular(own)]
    words = [name for name in fitting if len(header_key(name)) > 1]
    return exact or plural or words or fitting


def spelt_like(wanted: Collection[str], names: Iterable[str]) -> list[str]:
    """Those of ``names`` that spell the first of ``wanted``, or else any of the others."""
    keys = [header_key(name) for name in wanted]
    fitting = [name for name in names if header_key(name) in keys]
    return [name for name in fitting if header_key(name) == keys[0]] or fitting


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return [value] if isinstance(value, int) else value


Names: TypeAlias = Annotated[
    tuple[Annotated[str, Field(pattern=r"\S")], ...], BeforeValidator(_listed)
]


class Choices(BaseModel):
    """A column that is ``None`` is looked for under its usual names, and ``""`` is not used."""

    image_column: str | None = Field(None, min_length=1)
    """The column with the images or their paths."""
    text_columns: Names = Field((), max_length=2)
    """The column with the texts, or the two of a pair."""
    features_column: str | None = Field(None, min_length=1)
    """The array or parquet column of features. The other column options name arrays too."""
    input_columns: Names = ()
    """The columns of numbers and categories that the model reads in a plain table."""
    label_column: str | None = Field(None, min_length=1)
    """The column with the classes."""
    class_columns: Names | None = None
    """The columns of a one-hot label, one for each class."""
    attribute_columns: Names | None = None
    """The columns that, with the class, make the groups."""
    split_column: str | None = None
    """The column that gives each row's split. With `""`, splits are made."""
    val_values: Names = ()
    """The values in `split_column` that mean validation, such as the number of a fold."""
    test_values: Names = ()
    """The same for test. If either is set, every other value means training."""
    subject_column: str | None = None
    """The column with an id, such as a patient's, whose rows must stay in one split. With `""`,
    no column is taken for one."""
    subject_pattern: str | None = Field(None, min_length=1)
    """A regular expression whose first group is the subject's id in a path."""
    exact_values: bool = False
    """Tell `a` from `A` and `1.1` from `1.10`, take `NA` and -1 as values, and take any label as a
    class."""
    encoding: str | None = None
    """The table's text encoding, such as `cp1251`. Unless set, it is detected."""
    infer: bool = True
    """With `false`, the data is read by the usual names alone, and nothing else is inferred."""
    release: Literal["0.2"] | None = None
    """Marks the runs that release 0.2 or an earlier one began, whose data is read without the
    later guards against leaks, so that they keep their splits. Do not set it for a new run."""

    @property
    def guards(self) -> bool:
        """Whether what looks like a split, a subject or a mistake is acted on."""
        return self.infer and not self.release

    @field_validator("subject_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            return pattern and re.compile(pattern).pattern
        except (re.error, OverflowError) as error:
            raise ValueError(f"it is not a regular expression: {error}.") from error

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            if name:
                "a".encode(name)  # This refuses the codecs that are not for text, such as hex.
            return name and codecs.lookup(name).name.removesuffix("-sig")
        except LookupError as error:
            raise ValueError("unknown encoding; try one such as cp1251 or shift_jis.") from error

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for rivals in (
            ("subject_column", "subject_pattern"),
            ("label_column", "class_columns"),
            ("text_columns", "image_column", "input_columns"),
            ("text_columns", "features_column", "input_columns"),
        ):
            if len(given := [name for name in rivals if getattr(self, name)]) > 1:
                raise ValueError(f"give {given[0]} or {given[1]}, but not both.")
        if (self.val_values or self.test_values) and self.split_column is None:
            raise ValueError("val_values and test_values need split_column.")
        return self
