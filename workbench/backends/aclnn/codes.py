"""CANN's numbers: formats and error codes."""

from workbench.messages import later

FORMATS = {"NCHW": 0, "ND": 2, "NCDHW": 30, "NCL": 47}
INITIALISED_TWICE = 100002
TIMEOUTS = (507014, 507034, 507046)
MEANINGS = {
    100000: later("a parameter of a runtime call is invalid"),
    100001: later("the runtime is not initialised"),
    INITIALISED_TWICE: later("the runtime was initialised twice"),
    107000: later("a parameter of a runtime call is invalid"),
    107001: later("there is no device with that number"),
    107002: later("this thread has no context"),
    107003: later("the stream belongs to another context"),
    161001: later("a required argument is NULL"),
    161002: later("a dtype, shape, format or value is not supported"),
    207000: later("the feature is not supported"),
    207001: later("the device is out of memory"),
    361001: later("a runtime call failed inside the operator"),
    507014: later("an AI Core timed out"),
    507015: later("an AI Core raised an exception"),
    507034: later("a vector core timed out"),
    507035: later("a vector core raised an exception"),
    507046: later("the stream did not finish in time"),
    561000: later("an internal error"),
    561001: later("shape inference failed"),
    561002: later("tiling failed, which is also how generated operators reject a shape"),
    561003: later("no kernel was found for these arguments"),
    561101: later("the executor could not be created"),
    561102: later("the executor was not handed over"),
    561103: later("an internal step gave NULL"),
    561104: later("the attribute information has the wrong size"),
    561105: later("two kernel keys conflict"),
    561106: later("the implementation mode is invalid"),
    561107: later("the operator package's path was not found; check ASCEND_OPP_PATH"),
    561108: later("the operator's JSON description could not be loaded"),
    561109: later("a value is missing from the operator's JSON description"),
    561110: later("the operator's JSON description has an invalid format"),
    561111: later("the operator's JSON description has an invalid dtype"),
    561112: later("the package of kernel binaries was not found; install it for this chip"),
    561113: later("an operator file is invalid"),
    561114: later("there are too many attributes"),
    561115: later("an attribute is too short"),
    561116: later("the operator's JSON description has too many inputs"),
    561117: later("an input is missing from the operator's JSON description"),
    561118: later("a static kernel's workspace is invalid"),
    561119: later("a static kernel's core count is invalid"),
}
