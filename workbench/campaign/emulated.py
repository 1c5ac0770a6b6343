"""Another name for `workbench.write_campaign`, which scripts written for version 0.1.0 use."""

import workbench

write_campaign = workbench.write_campaign
