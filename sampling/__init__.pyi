from .errors import UserError as UserError
from .network import Network as Network
from .spec import Spec as Spec
