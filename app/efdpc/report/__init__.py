"""Reports: single HTML files that open offline.

`clustering.py` and `training.py` each gather what one report shows, and `page.py` renders that with
the template of the same name. The other modules each work out one part of a page. The templates
read the fields of their classes by name, so look in `templates/` before renaming one.
"""

from efdpc.report.clustering import write_report
from efdpc.report.training import write_training_report

__all__ = ["write_report", "write_training_report"]
