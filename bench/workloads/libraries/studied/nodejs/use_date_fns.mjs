// requires: date-fns@4.4.0
import { addBusinessDays, differenceInDays, format, formatDistance, parseISO } from "date-fns";

const DELIVERY_DAYS = 10;

export const handler = async () => {
  const placed = parseISO("2024-05-01T12:00:00");
  const due = addBusinessDays(placed, DELIVERY_DAYS);
  const days = differenceInDays(due, placed);
  return { same: [format(due, "PPPP"), days, formatDistance(due, placed)] };
};
