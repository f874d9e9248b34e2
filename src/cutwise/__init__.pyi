# The public names. lazy_loader reads this file at run time, and type checkers read it in place of __init__.py.

from .doe.analysis import analyze_runs as analyze_runs
from .doe.plans import plan_runs as plan_runs
from .doe.refine import refine_design as refine_design
from .doe.runs.command import Command as Command
from .doe.runs.runner import run_plan as run_plan
from .doe.suggest import suggest_runs as suggest_runs
from .errors import CutwiseError as CutwiseError
from .errors import CutwiseWarning as CutwiseWarning
from .io.formats import Dialect as Dialect
from .io.recordings import Reading as Reading
from .io.recordings import Recording as Recording
from .io.recordings import read_recording as read_recording
from .io.tables import read_table as read_table
from .learn.estimators import NetworkRegressor as NetworkRegressor
from .learn.estimators import SVMClassifier as SVMClassifier
from .learn.estimators import SVMRegressor as SVMRegressor
from .learn.network import BackPropagation as BackPropagation
from .monitor.export import export_study as export_study
from .monitor.monitor import Monitor as Monitor
from .report.workbook import export_workbook as export_workbook
from .response.model import ResponseModel as ResponseModel
from .runtime.cluster import use_cluster as use_cluster
from .search.evolution import DifferentialEvolution as DifferentialEvolution
from .search.evolution import GeneticAlgorithm as GeneticAlgorithm
from .search.grid import GridSearch as GridSearch
from .search.minimize import minimize as minimize
from .search.swarms import FishSwarm as FishSwarm
from .search.swarms import ParticleSwarm as ParticleSwarm
from .signals.feature_table import cut_features as cut_features
from .signals.features import window_features as window_features
from .signals.log_table import read_log as read_log
from .store.models import load as load
from .store.models import save as save
from .wear.model import WearModel as WearModel

__version__: str
