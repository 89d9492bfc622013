"""Run inside QGIS by test_qgis_plugin.py. Each step builds on those before it."""

import json
import os
import subprocess
import time
import traceback
import urllib.request
from pathlib import Path

import processing
import pyplugin_installer
from qgis import core, utils
from qgis.PyQt.QtCore import QObject, Qt, QTimer, QUrl, QVariant, pyqtSlot
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication, QPushButton

GIVEN = json.loads(os.environ["STEPS"])
HOME, DATA = Path.home(), Path(GIVEN["data"])
RESULT = HOME / "Río result"
iface, project = utils.iface, core.QgsProject.instance()
registry = core.QgsApplication.processingRegistry()
requests, crashes = [], []
network = core.QgsNetworkAccessManager.instance()
network.requestAboutToBeCreated[core.QgsNetworkRequestParameters].connect(requests.append)
utils.showException = lambda *error, **_: crashes.append(traceback.format_exception(*error[:3]))


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It did not happen in time"
        QTest.qWait(100)


def named(name):
    (layer,) = project.mapLayersByName(name)
    return layer


def raster(name):
    path = next(HOME.glob(f"{name}-*.tif"))
    return project.addMapLayer(core.QgsRasterLayer(str(path), name))


def picture(widget, name):
    QTest.qWait(300)
    widget.grab().save(str(HOME / f"{name}.png"))


def refusal(tool, values, **options):
    try:
        processing.run(f"geodamage:{tool}", values, **options)
    except core.QgsProcessingException as error:
        return str(error)
    raise AssertionError(f"{tool} was not refused")


def run_in_dialog(tool, values):
    dialog = processing.createAlgorithmDialog(f"geodamage:{tool}", values)
    dialog.show()
    picture(dialog, tool)
    ended = []
    dialog.algorithmFinished.connect(lambda succeeded, _: ended.append(succeeded))
    dialog.runButton().click()
    wait_until(lambda: ended)
    picture(dialog, f"{tool}-log")
    dialog.saveLogToFile(str(HOME / "log.txt"))
    dialog.close()
    assert ended == [True], (HOME / "log.txt").read_text()
    return (HOME / "log.txt").read_text()


def it_offers_to_set_up_and_installs():
    pyplugin_installer.instance().installFromZipFile(str(HOME / "plugin.zip"))
    (button,) = (b for item in iface.messageBar().items() for b in item.findChildren(QPushButton))
    assert button.text() == "Set up geodamage…"
    can_run, reason = registry.algorithmById("geodamage:infer").canExecute()
    assert not can_run and "was not found" in reason
    message = refusal("setup", {"PROGRAM": GIVEN["python"]})
    assert "not a working geodamage" in message, message
    run_in_dialog("setup", {"PYTHON": GIVEN["python"], "GPU": True})
    wait_until(lambda: registry.algorithmById("geodamage:infer").canExecute()[0])
    iface.messageBar().clearWidgets()


def forms_have_the_commands_own_parameters():
    program = utils.plugins["geodamage_qgis"].provider.installation.program
    commands = json.loads(subprocess.check_output([program, "describe"]))["commands"]
    for name in ("infer", "update", "crop", "report", "spread"):
        tool = registry.algorithmById(f"geodamage:{name}")
        declared = {each["name"].upper() for each in commands[name]["parameters"]}
        offered = {each.name() for each in tool.parameterDefinitions()}
        assert declared - offered <= {"LAYER", "ENCODING"}


def the_dialog_assesses_the_selection_and_loads_it_styled():
    before, after = raster("before"), raster("after")
    stored = core.QgsVectorLayer(str(DATA / "outlines.geojson"))
    homes = project.addMapLayer(stored.materialize(core.QgsFeatureRequest()))
    homes.setName("homes")
    homes.addExpressionField("7", core.QgsField("fid", QVariant.Int))
    to_homes = core.QgsCoordinateTransform(after.crs(), homes.crs(), project)
    homes.selectByRect(to_homes.transformBoundingBox(after.extent().buffered(-25)))
    chosen = sorted(home["parcel"] for home in homes.selectedFeatures())
    assert 3 < len(chosen) < homes.featureCount()
    log = run_in_dialog(
        "infer",
        {
            "RASTERS": [after.id()],
            "PRE": [before.id()],
            "BUILDINGS": core.QgsProcessingFeatureSourceDefinition(homes.id(), True),
            "OUTPUT": str(RESULT),
        },
    )
    assert "Working on: " in log and '"stage"' not in log
    project.removeMapLayer(homes)
    buildings = named("Buildings (Río result)")
    assert sorted(each["parcel"] for each in buildings.getFeatures()) == chosen
    assert buildings.fields().names()[-4:] == ["parcel", "use", "grade", "fid_of_layer"]
    assert "Destroyed" in [item.label() for item in buildings.renderer().legendSymbolItems()]


def a_key_gives_a_verdict_that_can_be_undone():
    from geodamage_qgis.verdicts import KEYS

    (HOME / "keys.json").write_text(json.dumps(KEYS))
    buildings = named("Buildings (Río result)")
    canvas = iface.mapCanvas()

    def grades():
        return [each["final_damage"] for each in buildings.getFeatures()]

    first = grades()
    buildings.selectByIds([1, 2])
    QApplication.setActiveWindow(iface.mainWindow())
    iface.setActiveLayer(named("after"))
    QTest.keyClick(canvas, Qt.Key_3)
    assert grades() == first
    iface.setActiveLayer(buildings)
    QTest.keyClick(canvas, Qt.Key_N)
    assert grades() == ["not-a-building"] * 2 + first[2:]
    iface.messageBar().currentItem().findChild(QPushButton).click()
    assert grades() == first
    QTest.keyClick(canvas, Qt.Key_3)
    assert grades() == ["major-damage"] * 2 + first[2:]
    picture(iface.mainWindow(), "verdict")


class Browser(QObject):
    url = None

    @pyqtSlot(QUrl)
    def open(self, url):
        self.url = url.toString()


def review_opens_its_page():
    browser = Browser()
    QDesktopServices.setUrlHandler("http", browser, "open")
    plugin = utils.plugins["geodamage_qgis"]
    next(action for action in plugin.actions if action.text().startswith("Review")).trigger()
    wait_until(lambda: browser.url)
    QDesktopServices.unsetUrlHandler("http")
    assert browser.url.startswith("http://127.0.0.1:")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"<html" in direct.open(browser.url).read()
    plugin.review.stop()


def update_replaces_files_that_are_open():
    buildings = named("Buildings (Río result)")
    source = buildings.source()
    buildings.setOpacity(0.5)
    later = raster("later")
    iface.setActiveLayer(buildings)
    saved = HOME / "saved-meanwhile.qgs"

    def save_while_closed():
        if not buildings.isValid() and not saved.exists():
            project.write(str(saved))

    timer = QTimer(interval=100, timeout=save_while_closed)
    timer.start()
    run_in_dialog("update", {"RASTERS": [later.id()]})
    timer.stop()
    assert f"<datasource>{source}</datasource>" in saved.read_text("utf-8")
    assert named("Buildings (Río result)") is buildings
    assert buildings.isValid() and buildings.source() == source and buildings.opacity() == 0.5
    assert all("later" in each["source"] for each in buildings.getFeatures())
    buildings.startEditing()
    values = {"ASSESSMENT": str(RESULT), "RASTERS": [later]}
    assert "stop editing" in refusal("update", values)
    buildings.rollBack()


def a_cancelled_run_resumes_on_the_canvas_extent():
    after = named("after")
    extent = core.QgsReferencedRectangle(after.extent().buffered(-20), after.crs())
    values = {"RASTERS": [after], "EXTENT": extent, "OUTPUT": "TEMPORARY_OUTPUT", "MAP": False}
    values |= {"TILE": 64, "BLOCK": 64, "WORKERS": 1}
    feedback = core.QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda percent: percent > 20 and feedback.cancel())
    assert refusal("infer", values, feedback=feedback).startswith("Cancelled")
    folder = HOME / "after-2024-09-15-assessment"
    assert not folder.exists()
    # A second name for each finished block shows later whether it was written again.
    blocks = sorted(HOME.glob(f".{folder.name}*/scratch/footprints-*/0"))
    os.link(blocks[0], HOME / "block")
    written = (HOME / "block").stat().st_mtime_ns
    links = []
    feedback = core.QgsProcessingFeedback()
    feedback.progressChanged.connect(lambda _: links.append((HOME / "block").stat().st_nlink))
    result = processing.run("geodamage:infer", values, feedback=feedback)
    assert result["OUTPUT"] == str(folder)
    assert links[0] == 2 and (HOME / "block").stat().st_mtime_ns == written
    found = list(core.QgsVectorLayer(result["BUILDINGS_GPKG"]).getFeatures())
    assert found and all(each.geometry().intersects(extent) for each in found)


def chips_report_and_spread_run():
    points = core.QgsVectorLayer(str(DATA / "points.csv"), "a table of places")
    values = {"RASTERS": [named("after")], "POINTS": points, "SIZE": "20m", "LABEL_FIELD": "grade"}
    processing.run("geodamage:crop", {**values, "OUTPUT": str(HOME / "chips")})
    assert list(HOME.glob("chips/chips/destroyed/*.tif"))

    model = core.QgsProcessingModelAlgorithm("a model", "a group")
    report = core.QgsProcessingModelChildAlgorithm("geodamage:report")
    for name, value in (("ASSESSMENT", str(RESULT)), ("BY_TEXT", "use")):
        fixed = core.QgsProcessingModelChildParameterSource.fromStaticValue(value)
        report.addParameterSources(name, [fixed])
    model.addChildAlgorithm(report)
    processing.run(model, {})
    assert "home" in (RESULT / "report.html").read_text("utf-8")

    values = {"FUEL": str(DATA / "fuel.tif"), "BUILDINGS": named("Buildings (Río result)").id()}
    values |= {"IGNITION_POINT": "-122.525,38.855 [EPSG:4326]", "HOURS": 1, "RUNS": 2}
    run_in_dialog("spread", {**values, "OUTPUT": str(HOME / "fire")})
    order = [
        each.name() for each in project.layerTreeRoot().layerOrder() if "(fire)" in each.name()
    ]
    assert order == ["Buildings reached (fire)", "Perimeters (fire)", "Burn probability (fire)"]
    assert named("Burn probability (fire)").renderer().type() == "singlebandpseudocolor"


def errors_are_one_clear_line():
    assert "is empty" in refusal("infer", {"OUTPUT": str(HOME / "none")})
    message = refusal("infer", {"RASTERS": [named("after")], "OUTPUT": str(RESULT)})
    assert "--overwrite" in message and "Traceback" not in message


def it_unloads_and_used_no_network():
    assert utils.unloadPlugin("geodamage_qgis")
    assert registry.providerById("geodamage") is None
    assert not requests and not crashes, crashes


def main():
    outcomes = {}
    iface.mainWindow().resize(1200, 800)
    for step in GIVEN["steps"]:
        try:
            globals()[step]()
            outcomes[step] = "passed"
        except Exception:
            outcomes[step] = traceback.format_exc() + str(crashes)
        (HOME / "steps.json").write_text(json.dumps(outcomes, indent=1))
        if outcomes[GIVEN["steps"][0]] != "passed":
            break
    core.QgsSettings().sync()
    os._exit(0)


QTimer.singleShot(0, main)
