import os
import shutil
import sys

import pytest

from tests.support.paths import ROOT_DIRECTORY


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real data sets, which is outside the repository."""
    directory = ROOT_DIRECTORY.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A local session. Mark its tests `xdist_group("spark")`, so that one worker starts it."""
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # reduces JVM startup time
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    yield session
    session.stop()
